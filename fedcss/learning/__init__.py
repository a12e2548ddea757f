"""Networks, losses, generators and mixtures.

The names below load on first use. A strategy that writes `learning.local_pod(...)` can therefore be
listed and validated without importing torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
