"""Other scales for the inputs whose physical values are too skewed to standardise.

A rescaled band is centred and divided by constants, not by a store's statistics. On these scales
the values of any region have about the same spread, and a store needs nothing new.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from gffzarr.errors import check_known

LINEAR = "linear"
# -50 dB is far below Sentinel-1's noise, and gives zero a finite value.
_FAINTEST = 1e-5


@dataclass(frozen=True)
class Scale:
    """How one band is rescaled. `unit` is the physical value at which a logarithm takes over."""

    kind: str
    centre: float
    spread: float
    unit: float = 1.0

    def __call__(self, values: Tensor) -> Tensor:
        """Standardised values of [..., y, x]. NaN stays NaN."""
        if self.kind == "db":
            scaled = values.clamp(min=_FAINTEST).log() * (10 / math.log(10))
        elif self.kind == "log":
            scaled = (values.clamp(min=0) / self.unit).log1p()
        else:
            # Linear within a metre or so of the mean, and logarithmic above and below that.
            scaled = torch.asinh((values - values.nanmean((-2, -1), keepdim=True)) / self.unit)
        return (scaled - self.centre) / self.spread


_RAIN = Scale("log", 1.0, 1.0, unit=0.001)
# By layer and band. A layer's other bands are standardised as usual.
_SCALES: Mapping[str, Mapping[str, Scale]] = {
    "s1": {"VV": Scale("db", -12.0, 5.0), "VH": Scale("db", -19.0, 5.0)},
    "dem": {"dem": Scale("relative", 0.0, 2.0)},
    "hand": {"hand": Scale("log", 1.5, 1.0)},
    "era5": {"total_precipitation": _RAIN},
    "era5_land": {"total_precipitation_sum": _RAIN},
    "glofas": {"dis24": Scale("log", 2.0, 2.5), "rowe": Scale("log", 0.5, 1.0)},
}


def scales_of(scaling: Mapping[str, str]) -> dict[str, Mapping[str, Scale]]:
    """The rescaled bands by layer, for a `scaling` such as {"s1": "db"}, which is checked."""
    check_known("layer in scaling", scaling, _SCALES)
    for name, kind in scaling.items():
        kinds = {scale.kind for scale in _SCALES[name].values()}
        check_known(f"scaling of {name}", [kind], [*kinds, LINEAR])
    return {name: _SCALES[name] for name, kind in scaling.items() if kind != LINEAR}
