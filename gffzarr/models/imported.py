"""Users' own models and other code, named by an import path such as `package.module:factory`."""

import importlib
import inspect
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from gffzarr.errors import InputError, one_line
from gffzarr.models.normalise import Normalise
from gffzarr.models.platform import Baseline
from gffzarr.schema import WITHHELD, SampleSpec


def is_import_path(name: str) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:\w+", name) is not None


class ImportedModel(Baseline):
    """Gives the module that `factory(spec, **sizes)` makes a standardised batch."""

    def __init__(self, path: str, spec: SampleSpec, sizes: Mapping[str, Any]) -> None:
        super().__init__(spec, ("fine", "daily", "static"))
        factory = resolve(path, "model")
        try:
            inspect.signature(factory).bind(self.spec, **sizes)
        except TypeError as error:
            raise InputError(f"Cannot call {path}(spec, **sizes): {one_line(error)}.") from error
        self.module = factory(self.spec, **sizes)
        if not isinstance(self.module, nn.Module):
            raise InputError(f"{path} must give an nn.Module, not {type(self.module).__name__}.")

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        return self.module({k: v for k, v in self.normalise(batch).items() if k not in WITHHELD})

    def check_normalises_once(self) -> None:
        """Refuse a module that would standardise the standardised batch again."""
        parts = self.module.modules()
        if any(isinstance(part, Normalise) and part.changes_values for part in parts):
            raise InputError(
                "The model holds a Normalise with statistics or scaling, and it is given a "
                "normalised batch, so it would normalise twice. To fine-tune a run, use the "
                "setting init_from; otherwise build the model without statistics and scaling."
            )


def resolve(path: str, kind: str) -> Any:
    """Import what `package.module:name` names. `kind` says in errors what it is for."""
    module, _, name = path.partition(":")
    # Unlike `python`, an installed command does not look in the working folder.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"Cannot import the {kind} {path}: {one_line(error)}. Check the name, and that its "
            "module is installed or in the working folder."
        ) from error
