"""Public providers of the layers, and the readers of users' own files that can replace them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
