"""Going down the list of candidates: what is taken, what is skipped, and why.

Every rule looks only at the ROIs placed so far, and placing more never admits a candidate that was
skipped. So a run that starts from the ROIs of a stopped one ends with the same ROIs.
"""

from collections.abc import Callable
from datetime import date
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gffzarr.build import MAX_LATITUDE, MAX_PERIOD, STEP_DEGREES
from gffzarr.curate.recipe import SelectionRecipe
from gffzarr.curate.strata import Quotas, Spacing
from gffzarr.geo import bounds_of, centre_of, cut_box, grown
from gffzarr.grid import Bounds
from gffzarr.schema import TILE

# The least share of a candidate's area that the radar must see.
MIN_SEEN = 0.1
# Whole tiles cover an area, so they reach this far past it.
_TILE_DEGREES = TILE * STEP_DEGREES


class Site(NamedTuple):
    """An ROI that counts toward spacing and quotas. `flooded` is None if it has no labels."""

    shape: Any
    first: pd.Timestamp
    last: pd.Timestamp
    flooded: bool | None


class Skip(NamedTuple):
    """Why a candidate was not taken.

    `rule` is limit, latitude, spacing, quota or radar.
    """

    rule: str
    reason: str


def last_day(candidate: Any) -> date:
    return min(candidate.ended, candidate.began + MAX_PERIOD).date()


class Walk:
    """Goes through the candidates in order, and takes those that the rules allow.

    `seen` gives the part of an area that has the radar for an event's first and last days.
    """

    def __init__(
        self,
        recipe: SelectionRecipe,
        quotas: Quotas,
        seen: Callable[[Any, date, date], Any] = lambda area, began, ended: area,
    ) -> None:
        self.recipe, self.quotas, self.basins, self._seen = recipe, quotas, quotas.basins, seen
        self.spacing = Spacing(recipe.spacing_degrees, recipe.spacing_days)
        self.placed: dict[str, dict[str, Any]] = {}
        self.centre = cache(lambda basin: centre_of(self.basins.shapes[basin]))
        self._land = cache(self._land_in_square)

    def place(self, roi: str, site: Site) -> None:
        self.spacing.add(roi, bounds_of(site.shape), site.first, site.last)
        counted = 0 if site.flooded is None else self.quotas.add(site.shape, site.flooded)
        lon, lat = centre_of(site.shape)
        self.placed[roi] = {"lon": lon, "lat": lat, "flooded": site.flooded, "basins": counted}

    def judge(self, candidate: Any, taken: int) -> Any:
        """The area to build for a row of `candidates.find`, or a `Skip`. Cheap rules go first."""
        if self.recipe.max_rois is not None and taken >= self.recipe.max_rois:
            return Skip("limit", f"max_rois is {self.recipe.max_rois}")
        box = self._square(candidate.basin)
        reach = grown(box, _TILE_DEGREES)
        if max(-box[1], box[3]) > MAX_LATITUDE:
            return Skip("latitude", f"it passes {MAX_LATITUDE}° of latitude")
        if near := self.spacing.too_near(reach, candidate.began, candidate.ended):
            return Skip("spacing", "it is {1:.2f}° from {0}".format(*near))
        if skip := self._over_quota(*self._land(candidate.basin)):
            return skip
        area = self.basins.confine(cut_box(box), self.basins.parents[candidate.basin])
        seen = self._seen(area, candidate.began.date(), last_day(candidate))
        if seen.is_empty:
            return Skip("radar", "Sentinel-1 lacks two passes before it and one during it")
        if seen.area < MIN_SEEN * area.area:
            return Skip("radar", f"the passes share only {seen.area / area.area:.0%} of its area")
        if not seen.intersects(self.basins.shapes[candidate.basin]):
            return Skip("radar", "the passes miss its basin")
        return self._over_quota(*self.basins.under(seen)) or seen

    def _square(self, basin: int) -> Bounds:
        lon, lat = self.centre(basin)
        return grown((lon, lat, lon, lat), self.recipe.roi_degrees / 2)

    def _land_in_square(self, basin: int) -> tuple[np.ndarray, np.ndarray]:
        touched, areas = self.basins.under(cut_box(self._square(basin)))
        own = self.basins.parents[touched] == self.basins.parents[basin]
        return touched[own], areas[own]

    def _over_quota(self, touched: np.ndarray, areas: np.ndarray) -> Skip | None:
        if self.recipe.stratify and (share := self.quotas.share_filled(touched, areas)) > 0.5:
            return Skip("quota", f"{share:.0%} of its land is in climate zones that are full")
        return None
