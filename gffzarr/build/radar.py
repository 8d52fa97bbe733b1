"""Which radar an ROI takes: the input scene, and the passes that its labels come from."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import shapely
from rasterio.warp import transform_bounds
from shapely.geometry.base import BaseGeometry

from gffzarr.build.recipe import Recipe
from gffzarr.errors import InputError
from gffzarr.geo import area as areas
from gffzarr.grid import LONLAT
from gffzarr.labels import Scene, open_scene
from gffzarr.sources import LOOK_BACK, Harmonised, Pass, geotiffs, sentinel1
from gffzarr.store import FineSource

# Coarser pixels have been averaged already, about as much as the filter would.
_UNFILTERED_METRES = 15


@dataclass(frozen=True)
class Radar:
    """The radar passes that a build uses.

    `before` ends with the input pass, unless that is the user's own `scene`.
    """

    recipe: Recipe
    time: datetime
    footprint: BaseGeometry
    before: tuple[Pass, ...] = ()
    during: tuple[Pass, ...] = ()
    scene: Scene | None = None

    def read(self, overflight: Pass) -> FineSource:
        recipe = self.recipe
        return sentinel1.read_pass(overflight, recipe.geometry, recipe.sources.s1, recipe.downloads)

    def source(self) -> FineSource:
        if self.scene is None:
            return self.read(self.before[-1])
        settings, grid = self.recipe.sources.s1, self.scene.grid
        if not settings.harmonised_from or grid is None:
            return self.scene.read
        metres = grid.y_step * (areas.KM_PER_DEGREE * 1000 if grid.y_step < 0.1 else 1)
        incidence = settings.incidence_degrees if settings.delivered == "gamma0_rtc" else None
        return Harmonised(self.scene.read, incidence, metres < _UNFILTERED_METRES)

    @property
    def attributes(self) -> dict[str, Any]:
        settings = self.recipe.sources.s1
        facts = {"source": settings.credit, "backscatter": settings.backscatter}
        if self.before:
            facts["scenes"] = " ".join(scene.id for scene in self.before[-1].scenes)
            facts["orbit_direction"] = self.before[-1].direction
        if settings.harmonised_from:
            facts["harmonised_from"] = settings.harmonised_from
            facts["comment"] = "An approximation of the release's radar, made from another product."
        return facts


def choose_radar(recipe: Recipe) -> Radar:
    """Searches, and downloads nothing."""
    settings, area = recipe.sources.s1, recipe.geometry
    if settings.files and settings.date:
        scene = open_scene(geotiffs(settings.files), settings.units)
        assert scene.grid
        extent = areas.box(*transform_bounds(scene.grid.crs, LONLAT, *scene.grid.bounds))
        footprint = areas.near(extent, area.centroid.x) & area
        if not footprint.area:
            raise InputError(f"The radar in {scene.name} lies outside the recipe's area.")
        return Radar(recipe, sentinel1.midnight(settings.date), footprint, scene=scene)
    if recipe.labels != "auto":
        one = sentinel1.input_pass(area, recipe.cutoff, settings)
        return Radar(recipe, one.time, shapely.intersection(one.footprint, area), (one,))
    onset, last = recipe.cutoff, recipe.last_day
    event = sentinel1.event_passes(area, onset, last, settings, since=recipe.date)
    if event is None:
        when = f"on {last}" if recipe.date else f"from {onset} to {last}"
        raise InputError(
            f"Labels need a Sentinel-1 pass {when}, and two of its direction in the "
            f"{LOOK_BACK.days} days before {onset}; the area has no such three. "
            + ("Give `end` instead of `date` to search the event." if recipe.date else "")
        )
    return Radar(recipe, event.before[-1].time, event.footprint, event.before, event.during)
