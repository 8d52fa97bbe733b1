"""Fitting a model, and the run that records it."""

from typing import Any

import lazy_loader

import gffzarr

_own_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    """`training.predict` and `training.benchmark` are documented names of later layers' calls."""
    return getattr(gffzarr, name) if name in ("predict", "benchmark") else _own_name(name)
