"""From a recipe to the plan of its cube."""

import logging
from collections.abc import Sequence
from datetime import datetime
from functools import cache, partial
from typing import Any

import numpy as np
import shapely

from gffzarr import labels as labelling
from gffzarr.build import needs, truth
from gffzarr.build.radar import Radar, choose_radar
from gffzarr.build.rasters import INLAND_KM, StaticLayer
from gffzarr.build.recipe import LabelFile, Recipe
from gffzarr.build.tiling import InRows, OnlyTiles, boxes_of, grid_over, tiles_over
from gffzarr.errors import InputError
from gffzarr.geo import Coastline
from gffzarr.grid import Window
from gffzarr.sources import midnight, static
from gffzarr.store import CubeReader, FineSource, Roi, RoiPlan

_log = logging.getLogger(__name__)


class Planner:
    """Making one searches for the radar, which decides the tiles."""

    def __init__(self, recipe: Recipe, progress: bool) -> None:
        self.recipe, self.progress, self.coast = recipe, progress, Coastline()
        area = recipe.geometry
        self.grid, self.radar = grid_over(area), None
        if "s1" in (*recipe.layers, *needs.label_inputs(recipe)):
            self.radar = choose_radar(recipe)
            if (share := self.radar.footprint.area / area.area) < 0.995:
                _log.warning("Radar covers %.0f%% of the area; the rest is left out.", 100 * share)
            area = self.radar.footprint
        self.tiles = tiles_over(self.grid, area)
        self.static = cache(self._static)

    def _static(self, name: str) -> StaticLayer:
        """Plan a layer that does not change with time.

        It must reach each tile that is inland, or for the context DEM each such cell.
        """
        if name == "dem_context":
            grid = needs.dem_context_grid(self.recipe)
            places = shapely.points(*(axis.ravel() for axis in np.meshgrid(grid.x, grid.y)))
        else:
            places = boxes_of(self.grid, self.tiles)
        inland = places[self.coast.distance_km(shapely.bounds(places)) > INLAND_KM]
        area = shapely.box(*shapely.total_bounds(places))
        needed = self.radar.footprint if self.radar else None
        return StaticLayer(self.recipe, name, area, shapely.centroid(inland), needed)

    def plan(self, names: Sequence[str], bands: needs.Bands, held: CubeReader | None) -> RoiPlan:
        """Plan these layers. `held` is the cube in the store, if they are to be added to it."""
        fine: dict[str, FineSource] = {}
        context: dict[str, Any] = {}
        attributes: dict[str, dict[str, Any]] = {}
        recipe, radar, post = self.recipe, self.radar, None
        label_source, tiles = "none", self.tiles
        if held and "floodmap" not in names and recipe.labels != "none":
            label_source, post = held.roi.label_source, held.roi.post_date
            if needs.searches_rivers(recipe):
                listed = held.read_tile_list()
                tiles = np.stack([listed["row"], listed["col"]], axis=1)
        for name in (name for name in names if name in needs.STATIC):
            layer = self.static(name)
            attributes[name] = layer.attributes
            if name == "dem_context":
                grid = needs.dem_context_grid(recipe)
                context[name] = partial(static.sample_dem, layer.rasters, grid)
            else:
                fine[name] = layer.fine()
        if "floodmap" in names and isinstance(recipe.labels, LabelFile):
            fine["floodmap"], label_source = self._given_labels(recipe.labels)
            files = ", ".join(path.name for path in needs.files_of(recipe, "floodmap"))
            attributes["floodmap"] = {"source": "local files", "source_files": files}
        elif "floodmap" in names and radar:
            labels = self._model_labels(radar)
            fine["floodmap"], attributes["floodmap"] = labels.floodmap, dict(labels.attributes)
            label_source, post = "model", radar.during[labels.scene].time
            if needs.searches_rivers(recipe):
                tiles = labels.whole_rowcols
                if not len(tiles):
                    raise InputError("No tile near the rivers has radar over 95% of it to label.")
        if "s1" in names and radar:
            fine["s1"], attributes["s1"] = radar.source(), radar.attributes
        pre = radar.time if radar else midnight(recipe.cutoff)
        # At the radar's time of day, so that the lead is the difference between the two days.
        post = post or datetime.combine(recipe.last_day, pre.time())
        for name, source in needs.context_sources(recipe, names, post.date(), bands).items():
            context[name], attributes[name] = source, source.attributes
        for name in names:
            attributes[name]["recipe_digest"] = needs.fingerprint(recipe, name, bands)
        fine = {name: InRows(source) for name, source in fine.items()}
        roi = self._roi(pre, post, label_source)
        return RoiPlan(roi, tiles, self.coast.distance_km, fine, context, attributes)

    def _roi(self, pre: datetime, post: datetime, label_source: str) -> Roi:
        recipe, settings = self.recipe, self.recipe.sources.s1
        notes = {"onset": str(recipe.onset)} if recipe.onset else {}
        if self.radar and settings.harmonised_from:
            notes["backscatter_harmonised_from"] = settings.harmonised_from
        return Roi(
            recipe.roi_id,
            site=recipe.site or recipe.roi_id,
            pre_date=pre,
            post_date=post,
            grid=self.grid,
            origin="built",
            label_source=label_source,
            backscatter=settings.backscatter,
            dfo_id=recipe.dfo_id,
            basin=recipe.basin,
            invented=recipe.invented,
            notes=notes,
        )

    def _given_labels(self, given: LabelFile) -> tuple[FineSource, str]:
        if given.raster:
            source, maker = truth.from_raster(given.raster, given.classes, self.grid)
        elif given.polygons:
            area = self.recipe.geometry
            layers = given.layer, given.mapped_layer
            source, maker = truth.Polygons.read(given.polygons, given.mapped, area, *layers), "user"
        if truth.needs_cover(given):
            source = truth.WithPermanentWater(source, self.static("worldcover").fine())
        return source, maker

    def _model_labels(self, radar: Radar) -> labelling.Labels:
        listed = frozenset(Window(*rowcol) for rowcol in self.tiles.tolist())
        scenes: list[Any] = [
            [labelling.Scene(OnlyTiles(radar.read(one), listed), str(one)) for one in passes]
            for passes in (radar.during, radar.before)
        ]
        return labelling.label(
            *scenes,
            grid=self.grid,
            hand=self.static("hand").fine(),
            worldcover=self.static("worldcover").fine(),
            rivers=needs.files_of(self.recipe, "floodmap") or None,
            progress=self.progress,
        )
