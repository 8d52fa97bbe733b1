"""Choosing representative ROIs, and partitions that leak nothing. See docs/curation.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
