"""The Global Flood Forecasting dataset as Zarr cubes, with a fast loader and its benchmark.

Names are imported on first use, so `import gffzarr` loads neither torch nor GDAL.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_SUBPACKAGES = (
    "build",
    "curate",
    "forecast",
    "ingest",
    "labels",
    "models",
    "plot",
    "scoring",
    "training",
)
_NAMES = {
    "GffError": "errors",
    "SampleSpec": "schema",
    "Store": "api",
    "open": "api",
    "verify": "ingest",
    "export": "store",
    "loader": "stream.loading",
    "dataset": "stream.dataset",
    "train": "training",
    "predict": "prediction",
    "benchmark": "benchmarking",
    "evaluate": "scoring",
    "compare": "scoring",
    "assess": "forecast",
    "read_forcing": "sources",
}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"gffzarr.{name}")
    if name in _NAMES:
        return getattr(import_module(f"gffzarr.{_NAMES[name]}"), name)
    raise AttributeError(f"module 'gffzarr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_SUBPACKAGES, *_NAMES])
