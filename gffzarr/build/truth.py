"""Labels from the user's own raster or polygons."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from gffzarr.build.recipe import LabelFile
from gffzarr.errors import InputError, some
from gffzarr.geo import (
    CLASS_CODES,
    Warped,
    inside,
    mosaic_of,
    polygons_in,
    recoded,
    values_in,
)
from gffzarr.geo import area as areas
from gffzarr.grid import Grid, Window
from gffzarr.io import Storage
from gffzarr.labels import with_permanent_water
from gffzarr.schema import (
    BACKGROUND,
    FLOOD,
    UNLABELLED,
)
from gffzarr.store import FineSource

_RELEASE_CLASSES = {code: code for code in CLASS_CODES.values()} | {3: UNLABELLED}


def needs_cover(labels: LabelFile) -> bool:
    """Whether the labels say nothing of permanent water, which WorldCover then supplies."""
    return bool(labels.polygons or labels.classes) and (
        "permanent_water" not in labels.classes.values()
    )


def from_raster(path: Path, named: Mapping[int, str], grid: Grid) -> tuple[FineSource, str]:
    """The labels, and who made them: "model" for the output of `gffzarr label`, or else "user"."""
    # A mask often declares its dry class as nodata.
    rasters = [
        replace(raster, overrides=raster.overrides._replace(classes=tuple(named)))
        for raster in mosaic_of([Storage(path)])
        if raster.reaches(grid)
    ]
    if not rasters:
        raise InputError(f"{path} lies outside the recipe's area.")
    found = set().union(*map(values_in, rasters))
    with rasters[0].open() as file:
        tags, nodata = file.dataset.tags(), file.dataset.nodata
    classes = {value: CLASS_CODES[name] for value, name in named.items()} or _RELEASE_CLASSES
    ours = tags.get(f"class_{FLOOD}") == "flood" or (FLOOD in found and nodata != BACKGROUND)
    if found - classes.keys() or not (named or ours):
        raise InputError(
            f"{path}: it holds {some(f'{value:g}' for value in sorted(found))}. Say what each "
            "means under labels.classes, such as {0: background, 1: flood}."
        )
    source = Warped(rasters, "nearest", "uint8", UNLABELLED, partial(recoded, classes))
    return source, "model" if tags.get("labelling") == "model-labelled" else "user"


@dataclass(frozen=True)
class Polygons:
    """Flood inside `floods`, background in the rest of `mapped`, and unlabelled beyond."""

    floods: np.ndarray
    mapped: BaseGeometry

    @classmethod
    def read(
        cls,
        path: Path,
        mapped: Path | None,
        area: BaseGeometry,
        layer: str | None = None,
        mapped_layer: str | None = None,
    ) -> "Polygons":
        def around(file: Path, name: str | None, setting: str) -> np.ndarray:
            parts = areas.read_polygons(file, name, setting=setting)
            kept = polygons_in(parts, area)
            if len(parts) and not len(kept):
                raise InputError(f"{file} lies outside the recipe's area. Check its CRS.")
            return kept

        floods = around(path, layer, "labels.layer")
        if mapped is None:
            return cls(floods, area)
        outline = shapely.union_all(around(mapped, mapped_layer, "labels.mapped_layer"))
        return cls(floods, outline & area)

    def __call__(self, grid: Grid, windows: Sequence[Window]) -> Generator[np.ndarray, None, None]:
        tree = shapely.STRtree(self.floods)

        for window in windows:
            part = grid.crop(window)
            flooded = inside(self.floods[tree.query(shapely.box(*part.bounds))], part)
            classes = np.where(flooded, FLOOD, BACKGROUND)
            yield np.where(inside([self.mapped], part), classes, UNLABELLED).astype(np.uint8)[None]


@dataclass(frozen=True)
class WithPermanentWater:
    """Maps of a flood leave out rivers and the sea, which a model must not learn to call dry."""

    labels: FineSource
    worldcover: FineSource

    def __call__(self, grid: Grid, windows: Sequence[Window]) -> Generator[np.ndarray, None, None]:
        with (
            closing(self.labels(grid, windows)) as maps,
            closing(self.worldcover(grid, windows)) as covers,
        ):
            for window in windows:
                classes = next(maps)
                marked = with_permanent_water(classes, next(covers), grid.crop(window))
                # Without land cover a flood is still the user's flood, but dry land may be river.
                yield np.where((classes == FLOOD) & (marked == UNLABELLED), classes, marked)
