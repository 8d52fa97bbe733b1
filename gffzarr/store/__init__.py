"""The store format: writing cubes, reading chunks, the index and the catalogs."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
