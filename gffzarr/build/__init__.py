"""A new ROI from the public sources: `build` makes it, and `dry_run` says what that takes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
