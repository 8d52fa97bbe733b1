"""Kuro Siwo's folders, one a tile, as ROIs with its own radar and human-made labels."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely

from gffzarr.curate.basins import Basins
from gffzarr.errors import InputError, one_line
from gffzarr.geo import Raster, cut_at_180, existing, lonlat_bounds, tiles_shape
from gffzarr.grid import NOISE_PIXELS, Grid, Window, align_to_chunks
from gffzarr.ingest import FineFile
from gffzarr.io import Storage
from gffzarr.schema import LAYERS, TILE
from gffzarr.store import Roi, parse_utc

# The start of each band's file name, by layer.
_PREFIXES = {"floodmap": ("MK0_MLU_",), "s1": ("SL1_IVV_", "SL1_IVH_")}


class _Tile(NamedTuple):
    files: dict[str, str]
    west: float
    north: float
    pre_date: datetime
    post_date: datetime


@dataclass(frozen=True)
class TileFiles:
    """A `FineSource`. `keys` holds, for each tile, a file for each band."""

    folder: Storage
    layer: str
    rowcols: np.ndarray
    keys: list[list[str]]

    def __call__(self, grid: Grid, windows: Sequence[Window]) -> Generator[np.ndarray, None, None]:
        layer = LAYERS[self.layer]
        for window in windows:
            values = np.full((len(layer.bands), *window[2:]), layer.fill, layer.dtype)
            offsets = self.rowcols - window[:2]
            for i in np.flatnonzero(((offsets > -TILE) & (offsets < window[2:])).all(axis=1)):
                if part := window.overlap(Window(*self.rowcols[i].tolist())):
                    values[:, *part.within(window)] = [
                        self._read(k, grid, part) for k in self.keys[i]
                    ]
            yield values

    def _read(self, key: str, grid: Grid, window: Window) -> np.ndarray:
        file = Raster(self.folder, key)
        if self.layer == "floodmap":
            [[labels]] = FineFile(file, self.layer)(grid, [window])
            return labels
        [[radar]] = file.stream(grid, [window])
        # Kuro Siwo's nodata is 0, whether or not a file says so.
        return np.where(radar == 0, np.nan, radar)


@dataclass(frozen=True)
class Activation:
    """One (`flood_date`, `actid`, `aoiid`). `files` gives each tile's files by prefix."""

    roi: Roi
    flood_date: datetime
    rowcols: np.ndarray
    folder: Storage
    files: list[dict[str, str]]

    @property
    def shape(self) -> Any:
        return tiles_shape(lonlat_bounds(self.roi.grid, self.rowcols))

    @property
    def sources(self) -> dict[str, TileFiles]:
        return {
            layer: TileFiles(
                self.folder, layer, self.rowcols, [[f[p] for p in prefixes] for f in self.files]
            )
            for layer, prefixes in _PREFIXES.items()
        }

    def within_basin(self, basins: Basins) -> "Activation":
        """A copy without the tiles outside the main level-4 basin, save those just offshore."""
        shape = self.shape
        touched, areas = basins.under(shape)
        if not areas.any():
            return self
        parent = int(pd.Series(areas).groupby(basins.parents[touched]).sum().idxmax())
        boxes = cut_at_180(shapely.box(*lonlat_bounds(self.roi.grid, self.rowcols).T))
        inside = basins.confine(shape, parent)
        shapely.prepare(inside)
        [kept] = np.nonzero(shapely.intersects(inside, shapely.point_on_surface(boxes)))
        kept = kept if len(kept) else np.arange(len(boxes))
        files = [self.files[i] for i in kept]
        roi = replace(self.roi, basin=parent or None)
        return replace(self, roi=roi, rowcols=self.rowcols[kept], files=files)


def read_kurosiwo(folder: str | os.PathLike[str]) -> list[Activation]:
    """The labelled tiles at any depth of a folder, by ROI. They are named as the release's are."""
    root, groups = existing(folder), defaultdict(list)
    for key, tile in _labelled_tiles(root):
        groups[key].append(tile)
    if not groups:
        raise InputError(f"{root} holds no Kuro Siwo tile with an info.json and MK0_MLU_*.tif.")
    storage = Storage(root)
    found = [_activation(storage, *key, groups[key]) for key in sorted(groups)]
    [(roi, count)] = Counter(one.roi.id for one in found).most_common(1)
    if count > 1:
        raise InputError(f"The tiles of {roi} in {root} disagree on their flood_date.")
    return found


def _labelled_tiles(root: Path) -> Iterator[tuple[tuple[datetime, int, int], _Tile]]:
    for place, folders, names in os.walk(root, followlinks=True):
        folders.sort()
        rasters = sorted(name for name in names if name.endswith(".tif"))
        if "info.json" not in names or not any(n.startswith("MK0_MLU_") for n in rasters):
            continue
        files = {}
        for prefix in (prefix for prefixes in _PREFIXES.values() for prefix in prefixes):
            if len(matches := [name for name in rasters if name.startswith(prefix)]) != 1:
                raise InputError(f"{place} has {len(matches)} {prefix}*.tif files and needs one.")
            files[prefix] = Path(place, matches[0]).relative_to(root).as_posix()
        try:
            info = json.loads(Path(place, "info.json").read_bytes())
            west, _, _, north = shapely.from_wkt(info["geom"]).bounds
            dates = (parse_utc(info["sources"][name]["source_date"]) for name in ("SL1", "MS1"))
            key = parse_utc(info["flood_date"]), int(info["actid"]), int(info["aoiid"])
            yield key, _Tile(files, west, north, *dates)
        except (AttributeError, KeyError, TypeError, ValueError, shapely.GEOSException) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else one_line(error)
            raise InputError(f"Cannot read {Path(place, 'info.json')}: {cause}") from error


def _activation(
    folder: Storage, flood_date: datetime, actid: int, aoiid: int, tiles: list[_Tile]
) -> Activation:
    first = Raster(folder, tiles[0].files["MK0_MLU_"]).grid
    places = np.array([first.rowcol(tile.west, tile.north) for tile in tiles])
    if len(off := np.flatnonzero((np.abs(places - places.round()) > NOISE_PIXELS).any(axis=1))):
        name = tiles[off[0]].files["MK0_MLU_"]
        raise InputError(f"{name}: its geom in info.json is off the pixels of its area's labels.")
    if places[0].round().any() or first.shape != (TILE, TILE):
        name = tiles[0].files["MK0_MLU_"]
        raise InputError(f"{name} is not the {TILE} × {TILE} pixels that its info.json outlines.")
    rowcols, kept = np.unique(places.round().astype(np.int64), axis=0, return_index=True)
    corner = rowcols.min(axis=0)
    grid, rowcols = align_to_chunks(first.crop(Window(*corner.tolist())), rowcols - corner)
    [((pre_date, post_date), _)] = Counter(tile[-2:] for tile in tiles).most_common(1)
    roi = Roi(
        f"{actid}-{aoiid}-{post_date:%Y-%m-%d}",
        site=f"{actid}-{aoiid}",
        pre_date=pre_date,
        post_date=post_date,
        grid=grid,
        origin="built",
        label_source="kurosiwo",
        notes={"kurosiwo_activation": str(actid), "kurosiwo_area": str(aoiid)},
    )
    return Activation(roi, flood_date, rowcols, folder, [tiles[i].files for i in kept])
