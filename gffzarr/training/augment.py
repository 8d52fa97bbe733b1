"""Augmenting a batch in physical units. Chances are drawn from torch, once a batch.

`noise`, `blur` and `flip` are those of the authors' code.
"""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from gffzarr.errors import InputError, check_known
from gffzarr.schema import LAYERS, WITHHELD, SampleSpec

AUGMENTATIONS = ("noise", "blur", "flip", "rotate")
_NOISE_SHARE = 1e-3
_BLUR_CHANCE, _BLUR_SIGMAS = 0.3, (0.1, 2.0)
_FLIP_CHANCE = 0.1
_EASTWARD, _NORTHWARD = "u_component_of_wind_10m", "v_component_of_wind_10m"


def check_augmentations(kinds: Collection[str], spec: SampleSpec) -> None:
    """Refuse an augmentation that is unknown, or that samples of this spec cannot take."""
    check_known("augmentation", kinds, AUGMENTATIONS)
    if "rotate" not in kinds:
        return
    if isinstance(spec.size, tuple):
        raise InputError(f"rotate needs a square size, not {spec.size}.")
    for name in spec.inputs:
        if (_EASTWARD in spec.bands_of(name)) != (_NORTHWARD in spec.bands_of(name)):
            raise InputError(f"rotate needs both of the wind's components in {name}, or neither.")


def augmented(
    batch: Mapping[str, Tensor], kinds: Collection[str], spec: SampleSpec
) -> dict[str, Tensor]:
    """A new batch. Missing values stay missing, and labels only ever move."""
    result = dict(batch)
    layers = [name for name in batch if name in LAYERS]
    inputs = [name for name in layers if name not in WITHHELD]
    if "noise" in kinds:
        result |= {name: _noisy(result[name]) for name in inputs}
    if "blur" in kinds and torch.rand(()) < _BLUR_CHANCE:
        result |= {name: _blurred(result[name]) for name in inputs}
    if "flip" in kinds and torch.rand(()) < _FLIP_CHANCE:
        result |= {name: flipped(result[name], spec.bands_of(name)) for name in layers}
    if "rotate" in kinds and (turns := int(torch.randint(4, ()))):
        result |= {name: rotated(result[name], spec.bands_of(name), turns) for name in layers}
    return result


def flipped(values: Tensor, bands: tuple[str, ...]) -> Tensor:
    """A layer with east and west exchanged, in its wind too."""
    result = values.flip(-1)
    if _EASTWARD in bands:
        result.select(-3, bands.index(_EASTWARD)).neg_()
    return result


def rotated(values: Tensor, bands: tuple[str, ...], turns: int) -> Tensor:
    """A layer turned anticlockwise by 1 to 3 quarters, with its wind. North is the first row."""
    result = values.rot90(turns, (-2, -1)).contiguous()
    if _EASTWARD in bands:
        u, v = (result.select(-3, bands.index(band)) for band in (_EASTWARD, _NORTHWARD))
        for _ in range(turns):
            eastward = -v
            v.copy_(u)
            u.copy_(eastward)
    return result


def _noisy(values: Tensor) -> Tensor:
    """Gaussian noise, in proportion to the sample's largest value of the band."""
    others = [axis for axis in range(1, values.ndim) if axis != values.ndim - 3]
    largest = values.nan_to_num(-torch.inf).amax(others, keepdim=True)
    return torch.addcmul(values, torch.randn_like(values), largest, value=_NOISE_SHARE)


def _blurred(values: Tensor) -> Tensor:
    """A 3×3 Gaussian with reflected edges. A value beside a missing one stays as it was."""
    if 1 in values.shape[-2:]:
        return values
    side = float((-0.5 / torch.empty(()).uniform_(*_BLUR_SIGMAS) ** 2).exp())
    result = values
    for axis in (-1, -2):
        size = values.shape[axis]
        before = torch.cat([result.narrow(axis, 1, 1), result.narrow(axis, 0, size - 1)], axis)
        after = torch.cat([result.narrow(axis, 1, size - 1), result.narrow(axis, -2, 1)], axis)
        result = (result + side * (before + after)) / (1 + 2 * side)
    return torch.where(result.isnan(), values, result)
