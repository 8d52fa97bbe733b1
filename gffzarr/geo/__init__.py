"""Everything that needs GDAL, PROJ or GEOS: rasters, vectors, areas and the coastline."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
