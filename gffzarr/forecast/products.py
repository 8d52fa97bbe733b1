"""What a forecast leaves behind: two COGs, polygons and a map, made a shard at a time."""

import math
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import geopandas
import numpy as np
import rasterio.features
import shapely
import shapely.geometry
from shapely.geometry.base import BaseGeometry

from gffzarr.forecast.picture import draw
from gffzarr.geo import KM_PER_DEGREE, Raster, write_cog
from gffzarr.grid import LONLAT, Grid, Window, thinned
from gffzarr.io import Storage
from gffzarr.labels import Cleaning, Mosaic, grown, with_permanent_water
from gffzarr.schema import (
    FLOOD,
    LAYERS,
    PERMANENT_WATER,
    PROBABILITY,
    SHARD,
    TILE,
    UNLABELLED,
)
from gffzarr.store import CubeReader

_FLOOD_PROBABILITY = replace(PROBABILITY, long_name="Calibrated probability of flood")
_CLASSES = replace(LAYERS["floodmap"], long_name="Forecast flood and permanent water")
_CLEANING = Cleaning()


class Totals(NamedTuple):
    flood_km2: float
    expected_flood_km2: float
    permanent_water_km2: float
    mapped: float


def _pixel_km2(grid: Grid, latitude: np.ndarray) -> np.ndarray:
    return grid.x_step * grid.y_step * KM_PER_DEGREE**2 * np.cos(np.radians(latitude))


def _maps(
    inputs: CubeReader, predictions: CubeReader, shard: Window, box: Window, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """A shard's probability of flood and its classes. Land without radar is unmapped."""
    around = grown(shard, _CLEANING.halo).overlap(box) or shard
    [[chance]] = predictions.read_windows(PROBABILITY.name, [around])
    [[cover]] = inputs.read_windows("worldcover", [around])
    water = np.where(np.isnan(chance), np.uint8(UNLABELLED), (chance > threshold) * np.uint8(FLOOD))
    classes = with_permanent_water(water, cover)
    permanent = classes == PERMANENT_WATER
    classes[permanent] = UNLABELLED
    if "s1" in inputs.layers:
        classes[np.isnan(inputs.read_windows("s1", [around])[0]).any(axis=0)] = UNLABELLED
    chance[classes == UNLABELLED] = np.nan
    classes = _CLEANING(classes)
    classes[permanent] = PERMANENT_WATER
    return chance[shard.within(around)], classes[shard.within(around)]


def write_all(
    folder: Path, inputs: CubeReader, predictions: CubeReader, area: BaseGeometry, threshold: float
) -> Totals:
    roi, storage = inputs.roi, Storage(folder)
    _, south, east, _ = area.bounds
    box = Window(0, 0, *(max(math.ceil(edge - 1e-6), 1) for edge in roi.grid.rowcol(east, south)))
    grid = roi.grid.crop(box)
    shards = [part for shard in box.blocks(SHARD) if (part := shard.overlap(box))]
    classes, sums = Mosaic(grid), np.zeros(4)

    def chances() -> Iterator[tuple[Window, np.ndarray]]:
        for shard in shards:
            chance, found = _maps(inputs, predictions, shard, box, threshold)
            padded = np.pad(
                found, [(0, -n % TILE) for n in found.shape], constant_values=UNLABELLED
            )
            for tile in shard.blocks():
                classes.put(tile, np.ascontiguousarray(padded[tile.within(shard)]))
            km2 = _pixel_km2(grid, grid.crop(shard).y)
            terms = found == FLOOD, chance, found == PERMANENT_WATER
            sums[:3] += [np.nansum(term, axis=1, dtype=float) @ km2 for term in terms]
            sums[3] += np.count_nonzero(found != UNLABELLED) / (box.height * box.width)
            yield shard, chance[None]

    tags = {
        "date": f"{roi.post_date:%Y-%m-%d}",
        "radar_date": f"{roi.pre_date:%Y-%m-%d}",
        **roi.notes,
    }
    write_cog(storage, "probability.tif", grid, _FLOOD_PROBABILITY, chances(), tags)
    write_cog(storage, "classes.tif", grid, _CLASSES, classes.pieces(), tags)
    storage.write("flood.geojson", _polygons(classes, shards, tags["date"]))
    flat = ((tile, values[0]) for tile, values in classes.pieces())
    overview, coarse = thinned(grid, box, flat, np.uint8(UNLABELLED))
    written = Raster(storage, "probability.tif").stream(grid, shards)
    flat = ((shard, values[0]) for shard, values in zip(shards, written, strict=True))
    chance, _ = thinned(grid, box, flat, np.float32("nan"))
    draw(chance, overview, coarse, roi, threshold).savefig(folder / "map.png", dpi=150)
    return Totals(*sums.round(4).tolist())


def _polygons(classes: Mosaic, shards: list[Window], day: str) -> bytes:
    """The flood as GeoJSON, traced in pixels so that its parts meet at the edges of shards."""
    whole: list[BaseGeometry] = []
    cut: list[BaseGeometry] = []
    for shard in shards:
        flooded = classes.read(shard) == FLOOD
        origin = rasterio.Affine.translation(shard.col, shard.row)
        for shape, _ in rasterio.features.shapes(flooded.view(np.uint8), flooded, transform=origin):
            polygon = shapely.geometry.shape(shape)
            on_edge = any(edge % SHARD == 0 for edge in polygon.bounds)
            (cut if on_edge else whole).append(polygon)
    polygons = np.array([*whole, *shapely.get_parts(shapely.union_all(cut))], "O")
    grid = classes.grid
    placed = shapely.transform(polygons, lambda xy: np.stack(grid.xy(xy[:, 1], xy[:, 0]), axis=1))
    km2 = shapely.area(polygons) * _pixel_km2(grid, shapely.get_y(shapely.centroid(placed)))
    table = geopandas.GeoDataFrame({"area_km2": km2.round(6)}, geometry=placed, crs=LONLAT)
    table = table.assign(date=day).sort_values("area_km2", ascending=False)
    # GDAL does not report every failure to write, so it writes to memory.
    text = BytesIO()
    # RFC 7946 keeps longitudes within ±180, and so cuts the polygons that cross it.
    table.to_file(text, driver="GeoJSON", layer="flood", index=False, RFC7946="YES")
    return text.getvalue()
