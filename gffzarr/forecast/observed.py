"""What was observed of a flood, as classes on a forecast's grid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

import numpy as np
import shapely

from gffzarr.build import Polygons
from gffzarr.errors import InputError, check_known, some
from gffzarr.geo import (
    CLASS_CODES,
    Raster,
    Warped,
    file_name,
    find_rasters,
    mosaic_of,
    polygons_in,
    recoded,
    values_in,
)
from gffzarr.geo import area as areas
from gffzarr.grid import Grid
from gffzarr.io import Storage
from gffzarr.labels import RECORD as LABELS_RECORD
from gffzarr.schema import BACKGROUND, FLOOD, UNLABELLED
from gffzarr.store import FineSource

_RASTER_SUFFIXES = (".tif", ".tiff", ".gtif", ".gtiff", ".vrt")
_VECTOR_SUFFIXES = (".geojson", ".json", ".gpkg", ".shp", ".zip", ".fgb", ".kml")
_LABELS_FILE = "floodmap.tif"
_OUR_CLASSES = {code: code for code in CLASS_CODES.values()}
_MASK_CLASSES = {0: BACKGROUND, 1: FLOOD, UNLABELLED: UNLABELLED}


def rasters_at(storage: Storage) -> list[Raster]:
    """The rasters that a place names, or that `label` wrote there. A vector file has none."""
    suffix = PurePosixPath(file_name(storage.url)).suffix.lower()
    if suffix in _RASTER_SUFFIXES:
        return mosaic_of(find_rasters(storage.url, storage.options or None))
    if suffix in _VECTOR_SUFFIXES or not storage.exists(LABELS_RECORD.key):
        return []
    if not storage.exists(_LABELS_FILE):
        raise InputError(
            f"The labels at {storage} have no {_LABELS_FILE}. Finish them, or write them to a "
            ".tif file."
        )
    return [Raster(storage, _LABELS_FILE)]


def from_rasters(rasters: Sequence[Raster], named: Mapping[int, str] | None) -> FineSource:
    """A raster of classes, in one piece or several. `named` says what each value means."""
    # Zeros are read even if they are declared as nodata, since a mask often means dry by that.
    kept = tuple(named or [BACKGROUND])
    rasters = [replace(each, overrides=each.overrides._replace(classes=kept)) for each in rasters]
    found = set().union(*map(values_in, rasters))
    with rasters[0].open() as file:
        ours = file.dataset.tags().get(f"class_{FLOOD}") == "flood"
        zero_is_nodata = file.dataset.nodata == BACKGROUND
    if zero_is_nodata and BACKGROUND in found and not named:
        raise rasters[0].fault(
            "it declares 0 as nodata, which may mean dry ground or ground that was not seen. Say "
            "what each value means with `classes=`, calling 0 background or unlabelled."
        )
    if named:
        check_known("class", named.values(), CLASS_CODES)
        classes = {value: CLASS_CODES[name] for value, name in named.items()}
    elif ours or FLOOD in found:
        classes = _OUR_CLASSES
    elif 1 in found or UNLABELLED not in found:
        classes = _MASK_CLASSES
    else:
        # With only 0 and 255, the latter may be the flood or the ground that was not seen.
        classes = {}
    if found - classes.keys():
        raise rasters[0].fault(
            f"it holds {some(f'{value:g}' for value in sorted(found))}. Say what each means with "
            f"`classes=`, as one of {some(CLASS_CODES)}."
        )
    return Warped(rasters, "nearest", "uint8", UNLABELLED, partial(recoded, classes))


def from_polygons(
    floods: Storage, layer: str | None, mapped: Storage | None, mapped_layer: str | None, grid: Grid
) -> FineSource:
    """Flood inside some polygons, and dry in the rest of `mapped`, or else of the grid."""
    box = shapely.box(*grid.bounds)

    def read(file: Storage, name: str | None, setting: str) -> tuple[np.ndarray, bool]:
        """The polygons that meet the grid, and whether the file has only others."""
        parts = areas.read_polygons(file.url, name, setting, storage_options=file.options or None)
        kept = polygons_in(parts, box)
        return kept, bool(len(parts)) and not len(kept)

    water, elsewhere = read(floods, layer, "layer=")
    if mapped is not None:
        outlines, _ = read(mapped, mapped_layer, "mapped_layer=")
        return Polygons(water, shapely.union_all([shapely.Polygon(), *outlines]) & box)
    if elsewhere:
        raise InputError(
            f"{floods} lies outside the forecast. Check its CRS. If the ground was seen to be dry, "
            "give the area that was observed as `mapped=`."
        )
    return Polygons(water, box)
