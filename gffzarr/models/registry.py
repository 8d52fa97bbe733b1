"""Models by name."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import torch

from gffzarr.errors import InputError, check_known, checks_keywords, some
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


@checks_keywords
def build(
    name: str,
    spec: SampleSpec | None = None,
    statistics: "pd.DataFrame | None" = None,
    scaling: Mapping[str, str] | None = None,
    **sizes: Any,
) -> Baseline:
    """Make an untrained model.

    Parameters
    ----------
    name : str
        One of `NAMES`, or ``package.module:factory``, which is imported and called.
    spec : SampleSpec, optional
        What a sample holds. By default, the loader's default.
    statistics : pandas.DataFrame, optional
        The result of `store.statistics(fold)`, by which the model normalises its inputs.
    scaling : dict, optional
        Puts some inputs on another scale, such as ``{"s1": "db"}``.
    **sizes
        The model's own sizes, such as `width`. They differ from model to model.

    Returns
    -------
    torch.nn.Module
        It takes a batch and gives logits, (sample, class, y, x).

    Examples
    --------
    >>> spec = gffzarr.SampleSpec(inputs=["hand"])
    >>> model = gffzarr.models.build("logistic", spec, store.statistics(fold=0))
    >>> model(next(iter(gffzarr.loader(store, batch_size=2, spec=spec)))).shape
    torch.Size([2, 2, 224, 224])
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
