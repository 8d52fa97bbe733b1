"""Users' own models, named by an import path such as `package.module:factory`."""

import importlib
import inspect
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from gffzarr.errors import InputError, one_line
from gffzarr.models.platform import Baseline
from gffzarr.schema import WITHHELD, SampleSpec


def is_import_path(name: str) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:\w+", name) is not None


class ImportedModel(Baseline):
    """Gives the module that `factory(spec, **sizes)` makes a standardised batch."""

    def __init__(self, path: str, spec: SampleSpec, sizes: Mapping[str, Any]) -> None:
        super().__init__(spec, ("fine", "daily", "static"))
        factory = _resolve(path)
        try:
            inspect.signature(factory).bind(self.spec, **sizes)
        except TypeError as error:
            raise InputError(f"Cannot call {path}(spec, **sizes): {one_line(error)}.") from error
        self.module = factory(self.spec, **sizes)
        if not isinstance(self.module, nn.Module):
            raise InputError(f"{path} must give an nn.Module, not {type(self.module).__name__}.")

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        return self.module(self.normalise({k: v for k, v in batch.items() if k not in WITHHELD}))


def _resolve(path: str) -> Any:
    module, _, name = path.partition(":")
    # Unlike `python`, an installed command does not look in the working folder.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"Cannot import the model {path}: {one_line(error)}. Check the name, and that its "
            "module is installed or in the working folder."
        ) from error
