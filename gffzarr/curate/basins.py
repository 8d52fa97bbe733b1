"""HydroBASINS and BasinATLAS files, and how basins lie under other shapes."""

import os
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import pandas as pd
import shapely

from gffzarr.errors import InputError, some
from gffzarr.geo import cut_at_180, existing, polygonal, read_vectors, to_lonlat
from gffzarr.grid import LONLAT
from gffzarr.schema import CLIMATE_ZONE_BAND, CLIMATE_ZONES

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

PARTITION_LEVEL, CANDIDATE_LEVEL = 4, 8
SEA_DEGREES = 0.04
SELECTION_COLUMNS = ("next_down", "endo", "riv_tc_usu", "pop_ct_usu", CLIMATE_ZONE_BAND)
_EVENTS_PER_TASK = 64


class Basins:
    """River basins, to cross with flood events and ROIs.

    `table` has `hybas_id`, `continent` (a number), `zone` (0 if unknown) and cut shapes.
    """

    def __init__(self, table: geopandas.GeoDataFrame) -> None:
        zone = table.get(CLIMATE_ZONE_BAND, pd.Series(0, table.index))
        self.table = table.assign(
            continent=table["hybas_id"] // 10**9,
            zone=zone.where(zone.isin(list(CLIMATE_ZONES)), 0).astype(np.int64),
        ).reset_index(drop=True)
        self.ids = self.table["hybas_id"].to_numpy()
        self.shapes = self.table.geometry.to_numpy()
        self.areas = shapely.area(self.shapes)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def levels(self) -> list[int]:
        return np.unique(self.ids // 10**7 % 100).tolist()

    @cached_property
    def tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def under(self, shape: Any) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the basins that a shape touches, and the square degrees of each in it.

        Only basins on the shape's outline are intersected with it.
        """
        near = np.sort(self.tree.query(shape))
        shapely.prepare(shape)
        touched = near[shapely.intersects(shape, self.shapes[near])]
        cut = ~shapely.contains_properly(shape, self.shapes[touched])
        shapely.destroy_prepared(shape)
        areas = self.areas[touched]
        areas[cut] = shapely.area(shapely.intersection(self.shapes[touched[cut]], shape))
        return touched, areas

    def cross(self, events: np.ndarray) -> pd.DataFrame:
        """Each `event` and `basin` that touch, by position, and the basin's `share` covered."""

        def some_events(start: int) -> list[tuple[np.ndarray, np.ndarray]]:
            # Copies, since GEOS's prepared shapes cannot be shared between threads.
            copies = shapely.from_wkb(shapely.to_wkb(events[start : start + _EVENTS_PER_TASK]))
            return [self.under(shape) for shape in copies]

        self.tree.query(shapely.Point(0, 0))  # GEOS builds the tree at the first query.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            parts = pool.map(some_events, range(0, len(events), _EVENTS_PER_TASK))
            found = [pair for part in parts for pair in part]
        basin = np.concatenate([np.empty(0, int), *(touched for touched, _ in found)])
        area = np.concatenate([np.empty(0), *(areas for _, areas in found)])
        event = np.repeat(np.arange(len(found)), [len(touched) for touched, _ in found])
        return pd.DataFrame({"event": event, "basin": basin, "share": area / self.areas[basin]})

    def nearest(self, points: Any, within_degrees: float) -> np.ndarray:
        """The position of the basin that holds each point, or the nearest; -1 if none is near."""
        points = np.atleast_1d(points)
        found = np.full(len(points), -1)
        point, basin = self.tree.query(points, predicate="intersects")
        found[point] = basin
        outside = np.flatnonzero(found < 0)
        point, basin = self.tree.query_nearest(points[outside], within_degrees, all_matches=False)
        found[outside[point]] = basin
        return found

    def parent_ids(self, level: int) -> np.ndarray:
        """The id of the coarser basin that each is part of, or 0 if the file does not tell.

        The first digits of a Pfafstetter code name the parent, which HydroBASINS numbers after
        its first part.
        """
        if self.levels == [level]:
            return self.ids
        if self.levels[0] < level or "pfaf_id" not in self.table:
            return np.zeros(len(self), np.int64)
        parts = self.table.sort_values("sort" if "sort" in self.table else "pfaf_id")
        first = parts.groupby(parts["pfaf_id"].astype(str).str[:level])["hybas_id"]
        ids = first.transform("first").sort_index().to_numpy()
        return ids // 10**9 * 10**9 + level * 10**7 + ids % 10**7

    @cached_property
    def parents(self) -> np.ndarray:
        return self.parent_ids(PARTITION_LEVEL)

    def confine(self, shape: Any, parent: int) -> Any:
        """The part of a shape that is in one level-4 basin, or in the sea just off it."""
        near = self.tree.query(shape, "dwithin", SEA_DEGREES)
        own = self.parents[near] == parent
        shore = cut_at_180(shapely.union_all(self.shapes[near[own]]).buffer(SEA_DEGREES, 2))[0]
        others = shapely.union_all(self.shapes[near[~own]])
        return polygonal((shore & shape) - others)

    def at_level(self, level: int) -> "Basins":
        """Merged into their parents, each with the zone of most of its area."""
        if self.levels == [level]:
            return self
        if not (parents := self.parent_ids(level)).all():
            raise InputError(
                f"The basins are of level {some(self.levels)}. Give those of level {level}, "
                "or finer ones that have PFAF_ID."
            )
        rows = [
            (parent, parts.groupby("zone")["size"].sum().idxmax(), parts.union_all())
            for parent, parts in self.table.assign(size=self.areas).groupby(parents)
        ]
        columns = ["hybas_id", CLIMATE_ZONE_BAND, "geometry"]
        return Basins(geopandas.GeoDataFrame(rows, columns=columns, crs=LONLAT))


def read_basins(paths: Paths, level: int, needs: Collection[str] = ()) -> Basins:
    """One file or several, such as one for each continent. `level` picks a geodatabase's layer."""
    files = [paths] if isinstance(paths, str | os.PathLike) else paths
    table = pd.concat([read_basin_file(existing(path), level, needs) for path in files])
    if table.empty:
        raise InputError("The basin files hold no basins.")
    if table["hybas_id"].duplicated().any():
        table = table.dissolve("hybas_id", as_index=False)
    return Basins(table.sort_values("hybas_id"))


def read_basin_file(path: Path, level: int, needs: Collection[str] = ()) -> geopandas.GeoDataFrame:
    wanted = {"hybas_id", "pfaf_id", "sort", CLIMATE_ZONE_BAND, *needs}
    frame = read_vectors(path, prefer=f"lev{level:02d}", columns=wanted, needs_crs=False)
    frame = frame.rename(columns=str.lower)
    if not isinstance(frame, geopandas.GeoDataFrame):
        raise InputError(f"{path.name} has no shapes; give a HydroBASINS or BasinATLAS file.")
    if lacking := [name for name in ("hybas_id", *needs) if name not in frame]:
        raise InputError(
            f"{path.name} lacks {some(lacking)}. Give BasinATLAS level {level}, "
            "which is HydroBASINS with these attributes."
        )
    values = frame.drop(columns="geometry").apply(pd.to_numeric, errors="coerce")
    if not (known := values["hybas_id"].between(10**9, 10**10 - 1)).all():
        wrong = frame["hybas_id"][~known].iloc[0]
        raise InputError(f"{path.name} has the HYBAS_ID {wrong}, and these have ten digits.")
    geometry = cut_at_180(to_lonlat(frame.geometry, path.name))
    table = geopandas.GeoDataFrame(
        values.astype({"hybas_id": np.int64}), geometry=geometry, crs=LONLAT
    )
    return table[shapely.area(geometry) > 0]
