"""Standardising a batch, as a part of the model so that it is saved with the weights."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from gffzarr.errors import InputError, some
from gffzarr.models.scaling import scales_of
from gffzarr.schema import WITHHELD, SampleSpec

if TYPE_CHECKING:
    import pandas as pd

# A spread below this fraction of the mean is float32 rounding: the band is constant.
_CONSTANT = 1e-6


class Standardised(dict[str, Tensor]):
    """A batch that a `Normalise` has made, so that a second one can refuse it."""


class Normalise(nn.Module):
    """Maps a batch to one whose inputs are standardised per band, with 0 where data is missing.

    `statistics` is `store.statistics(fold)`; without it the mean is 0 and the deviation 1.
    `scaling`, such as {"s1": "db"}, puts some inputs on another scale instead.
    Entries of the batch that `spec` does not name pass through unchanged.
    """

    def __init__(
        self,
        statistics: "pd.DataFrame | None" = None,
        spec: SampleSpec | None = None,
        scaling: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.spec = spec or SampleSpec()
        self.inputs = tuple(name for name in self.spec.inputs if name not in WITHHELD)
        for name in self.inputs:
            bands = len(self.spec.bands_of(name))
            self.register_buffer(f"{name}_mean", torch.zeros(bands, 1, 1))
            self.register_buffer(f"{name}_std", torch.ones(bands, 1, 1))
        self.set_scaling(scaling or {})
        if statistics is not None:
            self.set_statistics(statistics)

    @property
    def changes_values(self) -> bool:
        """False if this has neither statistics nor scaling, and so only fills what is missing."""
        moments = map(self._moments, self.inputs)
        return any(self._scales.values()) or any(m.any() or (s != 1).any() for m, s in moments)

    def set_scaling(self, scaling: Mapping[str, str]) -> None:
        """Layers and bands that the spec lacks are passed over, so one scaling suits any inputs."""
        scales = scales_of(scaling)
        self._scales = {
            name: [
                (position, scales[name][band])
                for position, band in enumerate(self.spec.bands_of(name))
                if band in scales.get(name, ())
            ]
            for name in self.inputs
        }

    def set_statistics(self, statistics: "pd.DataFrame") -> None:
        for name in self.inputs:
            keys = [(name, band) for band in self.spec.bands_of(name)]
            if absent := [band for _, band in keys if (name, band) not in statistics.index]:
                raise InputError(
                    f"The statistics lack {name} ({some(absent, 3)}). "
                    "Ingest that layer for the training ROIs, or leave it out of inputs."
                )
            mean, std = np.nan_to_num(statistics.loc[keys, ["mean", "std"]].to_numpy(float).T)
            constant = std <= np.maximum(_CONSTANT * np.abs(mean), np.finfo("float32").tiny)
            # Other regions may differ from a constant band by amounts like its own size.
            std = np.where(constant, np.maximum(np.abs(mean), 1.0), std)
            for buffer, values in zip(self._moments(name), (mean, std), strict=True):
                buffer.copy_(torch.tensor(values).view(-1, 1, 1))

    def describe(self) -> dict[str, dict[str, dict[str, float]]]:
        """The mean and deviation of each layer and band, in physical units."""
        return {
            name: {
                band: {"mean": float(mean), "std": float(std)}
                for band, mean, std in zip(
                    self.spec.bands_of(name), *self._moments(name), strict=True
                )
            }
            for name in self.inputs
        }

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        compiling = torch.compiler.is_compiling()
        if not compiling and isinstance(batch, Standardised) and self.changes_values:
            raise InputError(
                "This batch would be normalised twice. A gffzarr model normalises by itself, so "
                "give it the loader's batch as it comes."
            )
        result = dict(batch)
        for name in self.inputs:
            if name not in batch:
                raise InputError(f"The batch lacks {name}; give the loader spec=model.spec.")
            mean, std = self._moments(name)
            if batch[name].shape[-3] != len(mean):
                raise InputError(
                    f"The batch has {batch[name].shape[-3]} bands of {name} and the model takes "
                    f"{len(mean)}; give the loader spec=model.spec."
                )
            values = (batch[name] - mean).div_(std)
            for position, scale in self._scales[name]:
                values[..., position, :, :] = scale(batch[name][..., position, :, :])
            result[name] = values.nan_to_num_(0.0, 0.0, 0.0)
        return result if compiling else Standardised(result)

    def _moments(self, name: str) -> tuple[Tensor, Tensor]:
        return self.get_buffer(f"{name}_mean"), self.get_buffer(f"{name}_std")
