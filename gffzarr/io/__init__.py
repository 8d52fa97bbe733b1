"""Bytes and places: storage, the network policy, downloads, YAML files and Dask tasks."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
