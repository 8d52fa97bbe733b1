"""Refusing inputs outside their physical range, such as a -9999 that a file did not declare.

A store can hold them if it was written before ingest masked them. They ruin the normalisation.
"""

from collections.abc import Collection, Mapping

import pandas as pd
import torch
from torch import Tensor

from gffzarr.errors import InputError, some
from gffzarr.schema import RANGES, SampleSpec
from gffzarr.store import Snapshot
from gffzarr.training.ranks import Ranks


def _refusal(layer: str, rois: Collection[str]) -> InputError:
    return InputError(
        f"The input {layer} holds physically impossible values, such as an undeclared nodata "
        f"value, in {some(rois, 5)}. Ingest or build those ROIs again, replacing them, which "
        f"stores such values as missing; or leave {layer} out of inputs."
    )


def _impossible_layers(statistics: pd.DataFrame, spec: SampleSpec) -> list[str]:
    layers = []
    for (layer, band), row in statistics[statistics["count"] > 0].iterrows():
        if layer in spec.inputs and band in spec.bands_of(layer) and band in RANGES:
            low, high = RANGES[band]
            # No values within the range can have a greater variance (Bhatia and Davis, 2000).
            if not row["std"] ** 2 <= (high - row["mean"]) * (row["mean"] - low):
                layers.append(layer)
    return layers


def checked_statistics(store: Snapshot, spec: SampleSpec, rois: Collection[str]) -> pd.DataFrame:
    """The statistics of some ROIs, unless only impossible values could have given them."""
    statistics = store.statistics(rois=rois)
    if layers := _impossible_layers(statistics, spec):
        by_roi = {roi: _impossible_layers(store.statistics(rois=[roi]), spec) for roi in rois}
        raise _refusal(layers[0], [roi for roi in rois if layers[0] in by_roi[roi]] or rois)
    return statistics


class ImpossibleValues:
    """Notes the tiles whose inputs are out of range. Only `refuse` waits for a GPU."""

    def __init__(
        self, tiles: pd.DataFrame, spec: SampleSpec, device: torch.device, ranks: Ranks
    ) -> None:
        self._rois, self._ranks = tiles["roi"], ranks
        self._limits = {
            name: torch.tensor([RANGES[band] for band in bands], device=device).T[..., None, None]
            for name in spec.inputs
            if (bands := spec.bands_of(name))[0] in RANGES
        }
        shape = (len(self._limits), int(tiles.index.max()) + 1)
        self._found = torch.zeros(shape, device=device)

    def note(self, batch: Mapping[str, Tensor]) -> None:
        for found, (name, (low, high)) in zip(self._found, self._limits.items(), strict=True):
            outside = (batch[name] < low) | (batch[name] > high)
            found.index_add_(0, batch["index"], outside.flatten(1).any(1).float())

    def refuse(self) -> None:
        """Raise on every rank if any of them has met an impossible value."""
        for name, found in zip(self._limits, self._ranks.sum(self._found).cpu(), strict=True):
            if found.any():
                raise _refusal(name, self._rois.loc[found.nonzero()[:, 0].numpy()].unique())
