"""How floods are spread over continents and climate zones, and how the chosen ROIs are."""

from typing import Any

import numpy as np
import pandas as pd

from gffzarr.curate.basins import Basins
from gffzarr.geo import gap_degrees
from gffzarr.grid import Bounds
from gffzarr.schema import CLIMATE_ZONES, CONTINENTS

# A basin counts when more than this share of it is covered.
COUNTED_SHARE = 0.3
UNFLOODED_WEIGHT = 0.5
_SHAPE = (max(CONTINENTS) + 1, max(CLIMATE_ZONES) + 1)


class Quotas:
    """Counts of basins by stratum: `expected`, and in ROIs with and without a flood."""

    def __init__(self, basins: Basins, crossing: pd.DataFrame, target_basins: int) -> None:
        self.basins = basins
        self.stratum = np.ravel_multi_index(
            basins.table[["continent", "zone"]].to_numpy().T, _SHAPE
        )
        floods = self._count(crossing.loc[crossing["share"] > COUNTED_SHARE, "basin"].to_numpy())
        self.expected = floods * target_basins / max(floods.sum(), 1)
        self.flooded, self.unflooded = np.zeros_like(floods), np.zeros_like(floods)

    def _count(self, basins: np.ndarray) -> np.ndarray:
        return np.bincount(self.stratum[basins], minlength=np.prod(_SHAPE))

    @property
    def counted(self) -> np.ndarray:
        return self.flooded + UNFLOODED_WEIGHT * self.unflooded

    def add(self, shape: Any, flooded: bool) -> int:
        """Count an ROI's basins, and return how many they are."""
        touched, areas = self.basins.under(shape)
        covered = touched[areas > COUNTED_SHARE * self.basins.areas[touched]]
        (self.flooded if flooded else self.unflooded)[:] += self._count(covered)
        return len(covered)

    def share_filled(self, touched: np.ndarray, areas: np.ndarray) -> float:
        """How much of an ROI's land, as `Basins.under` gives it, is in strata that are full."""
        full = (self.counted >= self.expected)[self.stratum[touched]]
        return float(areas[full].sum() / areas.sum()) if areas.sum() else 1.0

    @property
    def distance(self) -> float:
        """Total variation: the share of counted basins that would have to change stratum."""
        if not (self.counted.any() and self.expected.any()):
            return 1.0
        difference = self.counted / self.counted.sum() - self.expected / self.expected.sum()
        return float(np.abs(difference).sum() / 2)

    def table(self) -> pd.DataFrame:
        [held] = np.nonzero(self.expected + self.counted)
        continent, zone = np.unravel_index(held, _SHAPE)
        names = {
            "continent": [CONTINENTS[number] for number in continent.tolist()],
            "climate_zone": zone,
            "zone_name": [CLIMATE_ZONES.get(number, "Unknown") for number in zone.tolist()],
        }
        counts = ("expected", "flooded", "unflooded", "counted")
        return pd.DataFrame(names | {name: getattr(self, name)[held].round(2) for name in counts})


class Spacing:
    """Where and when the ROIs are. Those over `days` apart need only not overlap."""

    def __init__(self, degrees: float, days: int | None) -> None:
        self.degrees, self.days = degrees, np.inf if days is None else days
        self.names: list[str] = []
        self._boxes, self._periods = np.empty((0, 4)), np.empty((0, 2))

    def add(self, name: str, box: Bounds, first: pd.Timestamp, last: pd.Timestamp) -> None:
        self.names.append(name)
        self._boxes = np.vstack([self._boxes, box])
        self._periods = np.vstack([self._periods, [first.toordinal(), last.toordinal()]])

    def too_near(
        self, box: Bounds, first: pd.Timestamp, last: pd.Timestamp
    ) -> tuple[str, float] | None:
        """The nearest ROI that rules a box out, and its distance in degrees."""
        gap = gap_degrees(box, self._boxes)
        starts, ends = self._periods.T
        days = np.maximum(starts - last.toordinal(), first.toordinal() - ends)
        [near] = np.nonzero((gap < self.degrees) & ((days <= self.days) | (gap < 1e-4)))
        if not len(near):
            return None
        nearest = near[gap[near].argmin()]
        return self.names[nearest], float(gap[nearest])
