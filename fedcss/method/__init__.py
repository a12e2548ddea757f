"""What the author of a method subclasses: the protocol, the base classes, and their clients."""
