"""Simulate hospitals that learn together while new classes arrive and no image leaves a site."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
