"""Models by name."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import torch

from gffzarr.errors import InputError, check_known, some
from gffzarr.models.conv3d import Conv3DUNet
from gffzarr.models.imported import ImportedModel, is_import_path
from gffzarr.models.logistic import Logistic
from gffzarr.models.lstm import LSTMUNet
from gffzarr.models.maxvit import MaxViTUNet
from gffzarr.models.platform import Backbone, Baseline, TwoLevel
from gffzarr.models.utae import UTAE
from gffzarr.schema import SampleSpec

if TYPE_CHECKING:
    import pandas as pd

BACKBONES: dict[str, type[Backbone]] = {
    "utae": UTAE,
    "lstm": LSTMUNet,
    "conv3d": Conv3DUNet,
    "maxvit": MaxViTUNet,
}
NAMES = (*BACKBONES, "logistic")
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def resolve_sizes(name: str, /, **sizes: Any) -> dict[str, Any]:
    """Every size of a model, checked, with defaults for those not given. Imports nothing."""
    if is_import_path(name):
        return sizes
    check_known("model", [name], (*NAMES, "package.module:factory"))
    if name not in BACKBONES:
        if sizes:
            raise InputError(f"The {name} model has no sizes; remove {some(sizes)}.")
        return {}
    check_known(f"{name} size", sizes, [field.name for field in fields(BACKBONES[name])])
    return asdict(BACKBONES[name](**sizes))


def build(
    name: str,
    spec: SampleSpec | None = None,
    statistics: "pd.DataFrame | None" = None,
    scaling: Mapping[str, str] | None = None,
    **sizes: Any,
) -> Baseline:
    """An untrained model for samples of `spec`, normalised by `store.statistics(fold)`.

    `name` is one of `NAMES`, or `package.module:factory`, which is imported and called.
    `scaling`, such as {"s1": "db"}, puts some inputs on another scale.
    """
    model = build_sized(name, spec or SampleSpec(), sizes)
    if isinstance(model, ImportedModel) and (scaling or statistics is not None):
        model.check_normalises_once()
    model.normalise.set_scaling(scaling or {})
    if statistics is not None:
        model.normalise.set_statistics(statistics)
    return model


def build_sized(name: str, spec: SampleSpec, sizes: Mapping[str, Any]) -> Baseline:
    """An untrained model without statistics. A user's own may have sizes of any name."""
    sizes = resolve_sizes(name, **sizes)
    if name not in NAMES:
        return ImportedModel(name, spec, sizes)
    model = TwoLevel(spec, BACKBONES[name](**sizes)) if name in BACKBONES else Logistic(spec)
    for parameter in model.parameters():
        if layout := _CHANNELS_LAST.get(parameter.ndim):
            parameter.data = parameter.data.to(memory_format=layout)
    return model
