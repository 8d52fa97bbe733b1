"""Layers that do not change: elevation, HAND, land cover and basin attributes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["static"])
