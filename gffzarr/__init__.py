"""The Global Flood Forecasting dataset as Zarr cubes, with a fast loader and its benchmark.

Start with `gffzarr.open`, which opens a store, and `gffzarr.loader`, which gives batches from one.
Names are imported on first use, so `import gffzarr` loads neither torch nor GDAL.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
