"""Sentinel-1: finding scenes, and bringing them close to the radar of the release."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["sentinel1"])
