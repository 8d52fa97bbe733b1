"""`label`: from radar scenes to cleaned flood labels."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pyproj import Geod

from gffzarr.errors import InputError, check_known, checks_keywords
from gffzarr.geo import lonlat_bounds, lonlat_corners
from gffzarr.grid import Grid, Window
from gffzarr.io import Location, progress_bar
from gffzarr.labels.cleaning import Cleaning
from gffzarr.labels.inference import Inputs
from gffzarr.labels.mappers import Ensemble, Mapper
from gffzarr.labels.mosaic import Mosaic, check_size, clean_mosaic
from gffzarr.labels.scenes import Files, Options, Scene, open_layer, open_scene
from gffzarr.labels.search import MAX_TILES, class_counts, search
from gffzarr.labels.seeds import read_rivers, seed_tiles
from gffzarr.labels.threshold import Threshold
from gffzarr.schema import FLOODED_TILE_PIXELS, TILE
from gffzarr.store import FineSource

_log = logging.getLogger(__name__)

MAPPERS = ("threshold", "vit", "snunet", "ensemble")
_LEAST_MAPPED = 0.95
SceneLike = Scene | FineSource | Files
LayerLike = FineSource | Files | None


@dataclass(frozen=True)
class Labels:
    """The flood map that `label` made, and its tiles.

    `scene` is the position of the chosen scene among those given as `post`.

    `members` holds each model's own map if the mapper is an ensemble. `attributes` is flat JSON.
    """

    floodmap: Mosaic
    members: Mapping[str, Mosaic]
    scene: int
    attributes: Mapping[str, Any]

    @property
    def grid(self) -> Grid:
        return self.floodmap.grid

    @property
    def rowcols(self) -> np.ndarray:
        """Each tile's first row and column, [tile, 2]."""
        return np.array(sorted(self.floodmap.chunks))[:, :2]

    @cached_property
    def tiles(self) -> pd.DataFrame:
        """Each tile's place on the grid, its box in degrees and its pixels of each class."""
        counts = [class_counts(classes) for _, classes in self.floodmap.pieces()]
        tables = (
            (self.rowcols, ["row", "col"]),
            (lonlat_bounds(self.grid, self.rowcols), ["west", "south", "east", "north"]),
            (counts, ["n_background", "n_permanent_water", "n_flooded"]),
        )
        return pd.concat([pd.DataFrame(rows, columns=names) for rows, names in tables], axis=1)

    @property
    def whole_rowcols(self) -> np.ndarray:
        """The `rowcols` of the tiles that are fit for a dataset: at most 5% of each is unmapped."""
        mapped = self.tiles[["n_background", "n_permanent_water", "n_flooded"]].sum(axis=1)
        return self.rowcols[mapped.to_numpy() >= _LEAST_MAPPED * TILE**2]

    @property
    def flooded_tiles(self) -> int:
        return int((self.tiles["n_flooded"] > FLOODED_TILE_PIXELS).sum())

    @cached_property
    def flood_km2(self) -> float:
        globe, corners = Geod(ellps="WGS84"), lonlat_corners(self.grid, self.rowcols)
        areas = [abs(globe.polygon_area_perimeter(*ring)[0]) for ring in zip(*corners, strict=True)]
        return float(self.tiles["n_flooded"] @ np.array(areas)) / TILE**2 / 1e6


@checks_keywords
def label(
    post: SceneLike | list[SceneLike],
    pre: SceneLike | list[SceneLike] | None = None,
    *,
    grid: Grid | None = None,
    hand: LayerLike = None,
    dem: LayerLike = None,
    worldcover: LayerLike = None,
    rivers: Any = None,
    mapper: str | Mapper = "threshold",
    weights: Location | None = None,
    device: str = "auto",
    units: str = "auto",
    window: str = "square",
    min_pixels: int = 50,
    max_tiles: int = MAX_TILES,
    storage_options: Options = None,
    progress: bool = False,
) -> Labels:
    """Map the flood in Sentinel-1 scenes.

    A scene is a GeoTIFF's path or URL, or a tuple of two for VV and VH, on any grid.
    `help(gffzarr.labels)` gives the other forms.

    Parameters
    ----------
    post
        A scene from during the flood, or a list of them. The one with the largest flood is kept.
    pre : optional
        Scenes from before the flood, oldest first.
    grid : Grid, optional
        The grid to map on. By default, each `post` scene's own.
    hand, dem, worldcover
        Files of the height above the nearest drainage, the elevation and the land cover.
    rivers
        A vector file or GeoDataFrame of the rivers from which the search for flooded tiles starts.
        Without it, the whole grid is mapped.
    mapper : str or Mapper
        What finds the water: a name from `MAPPERS`, or a `Mapper`.
    weights : str or path, optional
        Where the weights of a mapper that is a neural network are.
    device : str
        "cpu", "cuda" or "cuda:N". "auto" is a GPU if there is one.
    units : str
        "db" or "linear". "auto" tells them apart by the values.
    window : str
        The shape of the majority filter: "square", "disk" or "none".
    min_pixels : int
        Patches of fewer pixels than this are removed. 0 keeps them all.
    max_tiles : int
        The most tiles that the search from `rivers` maps.
    storage_options : dict
        fsspec options, such as ``{"anon": True}`` for a public bucket.
    progress : bool
        Whether to show progress.

    Returns
    -------
    Labels
        Its `floodmap.read()` gives the classes, and `flood_km2` the area of the flood.

    Examples
    --------
    >>> _ = gffzarr.export(store, roi, "radar", layers=["s1"])
    >>> gffzarr.labels.label("radar/s1.tif").floodmap.read().dtype
    dtype('uint8')
    """
    cleaning = Cleaning(window, min_pixels)
    if max_tiles < 1:
        raise InputError(f"max_tiles is at least 1, not {max_tiles}.")
    posts, pres = (_scenes(given, units, storage_options) for given in (post, pre))
    if not posts:
        raise InputError("Give at least one in-event scene.")
    mapper = _mapper(mapper, weights, device, storage_options)
    given = {"hand": hand, "dem": dem, "worldcover": worldcover}
    lacking = [f"`{name}=`" for name in mapper.needs if given[name] is None]
    if len(pres) < mapper.pre_scenes:
        lacking.append(f"{mapper.pre_scenes} pre-event scene(s) (`pre=`)")
    if lacking:
        raise InputError(f"The {mapper.name} mapper needs {' and '.join(lacking)}.")

    best = None
    for position, scene in enumerate(posts):
        area = grid or scene.grid
        if area is None:
            raise InputError(f"{scene.name} has no grid of its own. Give grid=.")
        check_size(area)
        layers = {
            name: open_layer(name, layer, area, storage_options, scene.read)
            for name, layer in given.items()
            if layer is not None
        }
        cover = layers.pop("worldcover", None)
        inputs = Inputs(area, scene.read, [before.read for before in pres], layers)
        lines = None if rivers is None else read_rivers(rivers, area, storage_options)
        mapper, blank = mapper.loaded(), _unstored(scene, area)
        raw, dropped = _map_scene(inputs, mapper, lines, blank, max_tiles, progress)
        impossible = inputs.impossible_values()
        for name, count in impossible.items():
            _log.warning(
                "Mapping %s: %d impossible values in %s count as missing.", scene.name, count, name
            )
        maps = {n: clean_mosaic(m, area, m.chunks, cleaning, cover) for n, m in raw.items()}
        if not maps[mapper.name].chunks:
            _log.info("No tile of %s can be mapped.", scene.name)
            continue
        attributes = {
            "labelling": "model-labelled",
            "mapper": mapper.name,
            **mapper.attributes,
            "post_scene": scene.name,
            "pre_scenes": "; ".join(before.name for before in pres),
            "layers_given": " ".join(name for name, layer in given.items() if layer is not None),
            "dropped_tiles": dropped,
            **{f"impossible_values_{name}": count for name, count in impossible.items()},
            **asdict(cleaning),
        }
        labels = Labels(maps.pop(mapper.name), maps, position, attributes)
        if best is None or labels.flood_km2 > best.flood_km2:
            best = labels
    if best is None:
        raise NothingToMap(
            "No pixel can be mapped: each lacks radar in some scene, or is open sea. Check that "
            "the scenes cover the same ground."
        )
    return best


class NothingToMap(InputError):
    """Raised when no pixel has radar in every scene."""


def _unstored(scene: Scene, grid: Grid) -> set[Window]:
    """The tiles that a sparse file leaves out, which need not be read."""
    if scene.stored is None or grid != scene.grid:
        return set()
    return set(grid.extent.blocks()) - {tile for part in scene.stored for tile in part.blocks()}


def _map_scene(
    inputs: Inputs, mapper: Mapper, rivers: Any, blank: set[Window], max_tiles: int, progress: bool
) -> tuple[dict[str, Mosaic], int]:
    if rivers is None:
        seeds = list(inputs.grid.extent.blocks())
        max_tiles = len(seeds)
    else:
        seeds = seed_tiles(rivers, inputs.grid, inputs.with_radar)
    total = max_tiles - len(blank) if rivers is None else max_tiles
    with progress_bar("Mapping", total, progress) as advance:
        return search(inputs, mapper, seeds, blank, max_tiles, advance)


def _scenes(given: Any, units: str, options: Options) -> list[Scene]:
    scenes = []
    files = isinstance(given, tuple) and all(isinstance(f, str | os.PathLike) for f in given)
    several = isinstance(given, Sequence) and not isinstance(given, str) and not (files and given)
    for number, scene in enumerate(given if several else [] if given is None else [given], 1):
        if callable(scene):
            scene = Scene(scene, f"scene {number}")
        scenes.append(scene if isinstance(scene, Scene) else open_scene(scene, units, options))
    return scenes


def _mapper(
    mapper: str | Mapper, weights: Location | None, device: str, options: Options
) -> Mapper:
    if isinstance(mapper, Mapper):
        names = [member.name for member in mapper.members]
        distinct = {name for name in names if name.isidentifier() and name != mapper.name}
        if len(names) > 1 and len(distinct) < len(names):
            raise InputError(f"An ensemble's members need plain names of their own, not {names}.")
        return mapper
    check_known("mapper", [mapper], MAPPERS)
    if mapper == "threshold":
        if weights is not None:
            raise InputError(
                "The threshold mapper has no weights. Choose a network with `mapper=`."
            )
        return Threshold()
    from gffzarr.labels.kurosiwo import NETWORKS

    names = list(NETWORKS) if mapper == "ensemble" else [mapper]
    members = [NETWORKS[name](weights, device, options) for name in names]
    return Ensemble(*members) if mapper == "ensemble" else members[0]
