"""A flood forecast for any place and day, from a trained run and the public sources."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
