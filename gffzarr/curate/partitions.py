"""Partitions by basin: drawing them, adding ROIs to them and auditing them."""

import io
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from gffzarr.curate import leaks
from gffzarr.curate.balance import deal
from gffzarr.curate.basins import PARTITION_LEVEL, Basins, Paths
from gffzarr.curate.gauges import read_gauges
from gffzarr.curate.homes import (
    DRAWN_BASINS,
    GAUGE_REACH_DEGREES,
    GAUGES,
    basin_ids_of,
    given_basins,
    home_basins,
    recorded_basins,
)
from gffzarr.curate.leaks import Leak
from gffzarr.errors import InputError, StoreError, checks_keywords, some
from gffzarr.geo import csv_bytes
from gffzarr.io import Location
from gffzarr.schema import PARTITIONS, SampleSpec
from gffzarr.store import NO_PARTITION, Snapshot, catalogs, index, roi_shapes


@dataclass(frozen=True)
class Split:
    """What `split` did to a store's partitions.

    `assigned` holds the ROIs whose partition was set, and `leaks` the pairs that they are in.
    """

    drawn: bool
    assigned: dict[str, int]
    counts: pd.DataFrame
    leaks: list[Leak]
    files: list[str]

    def __str__(self) -> str:
        done = "Drew new partitions for" if self.drawn else "Kept the partitions, and added"
        lines = [f"{done} {len(self.assigned)} ROIs.", self.counts.to_string()]
        lines += [f"Wrote {file}" for file in self.files]
        if self.leaks:
            pairs = some(dict.fromkeys(f"{leak.first} with {leak.second}" for leak in self.leaks))
            lines.append(f"These leak across partitions, as an audit explains: {pairs}.")
        return "\n".join(lines)


@checks_keywords
def split(
    store: Location | Snapshot,
    basins: Paths | None = None,
    *,
    gauges: str | os.PathLike[str] | None = None,
    seed: int = 0,
    redraw: bool = False,
    level: int = PARTITION_LEVEL,
    storage_options: Mapping[str, Any] | None = None,
) -> Split:
    """Put each ROI that has no partition into that of its basin.

    If the store has no partitions, they are drawn. The release's extras never get one.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.
    basins : optional
        HydroBASINS files. By default, the basins that the store holds.
    gauges : str or path, optional
        Caravan's folder or a table of river gauges, whose partitions are then written too.
    seed : int
        Decides the draw.
    redraw : bool
        Draw all partitions anew. Nothing else changes an ROI's partition, or gives one to an ROI
        that the release leaves out.
    level : int
        The HydroBASINS level of the basins that partitions keep whole.
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.

    Returns
    -------
    Split
        The ROIs that were `assigned` a partition, and the `leaks` that they are in.

    Examples
    --------
    >>> import geopandas, shapely
    >>> basins = {"HYBAS_ID": [1040000010], "PFAF_ID": [1000]}
    >>> world = [shapely.box(-180, -90, 180, 90)]
    >>> geopandas.GeoDataFrame(basins, geometry=world, crs=4326).to_file("level-4.gpkg")
    >>> _ = gffzarr.copy(store, "to-split", layers=["hand"])
    >>> gffzarr.curate.split("to-split", "level-4.gpkg").assigned  # Every ROI has a partition.
    {}
    """
    if seed < 0:
        raise InputError(f"seed is 0 or more, not {seed}.")
    store = Snapshot.open(store, storage_options)
    rois = store.roi_table.drop(store.extras, errors="ignore")
    points = read_gauges(gauges) if gauges is not None else pd.Series(dtype=object)
    recorded = None if redraw else recorded_basins(store)
    drawing = redraw or (recorded is None and not (store.partitions != NO_PARTITION).any())
    if drawing and GAUGES in store.commit.files and gauges is None:
        raise InputError("The store lists gauges by partition. Give `gauges=` to assign them anew.")
    world = recorded or given_basins(basins, level)
    shapes = roi_shapes(store, rois.index)
    homes = home_basins(world, shapes)
    pairs = list(leaks.neighbours(store, shapes, SampleSpec()))
    gauge_homes = world.nearest(points.to_numpy(), GAUGE_REACH_DEGREES)

    redrawn = drawing or DRAWN_BASINS in store.commit.files
    free = (rois["partition"] == NO_PARTITION) & (redrawn | (rois["origin"] != "release"))
    todo = rois.index if drawing else rois.index[free]
    if len(outside := todo[homes[todo] < 0]):
        raise InputError(f"No basin lies under {some(outside)}. Give basins that cover every ROI.")
    files = {}
    if drawing:
        of_basin = _draw(world, rois, homes, pairs, gauge_homes, seed)
        table = world.table[["hybas_id", "geometry"]].assign(partition=of_basin)
        table.to_parquet(buffer := io.BytesIO(), compression="zstd")
        files[DRAWN_BASINS] = buffer.getvalue()
    elif recorded:
        of_basin = recorded.table["partition"].to_numpy()
        if redrawn:
            _check_drawn(rois["partition"], homes, of_basin)
    else:
        of_basin = _partitions_seen(world, rois, homes, todo)
    assigned = {roi: int(of_basin[homes[roi]]) for roi in todo}

    of_gauge = pd.Series(np.append(of_basin, NO_PARTITION)[gauge_homes], points.index)
    if gauges is not None:
        of_gauge = of_gauge if drawing else _with_listed_gauges(store, of_gauge, redrawn)
        files[GAUGES] = csv_bytes(of_gauge.rename_axis("gauge_id").reset_index(name="partition"))
    commit = _commit(store, assigned, files, drawing) if assigned or files else store.commit

    final = pd.Series(rois["partition"].to_dict() | assigned, dtype=int)
    counts = {
        "basins": pd.Series(of_basin),
        "ROIs": final,
        "Kuro Siwo": final[rois["label_source"] == "kurosiwo"],
        "gauges": of_gauge,
    }
    table = pd.DataFrame({name: values.value_counts() for name, values in counts.items()})
    table = table.reindex(table.index.union(range(PARTITIONS))).fillna(0).astype(int)
    return Split(
        drawing,
        assigned,
        table.rename(index={NO_PARTITION: "none"}).rename_axis(index=None, columns="partition"),
        [leak for leak in _across(pairs, final) if {leak.first, leak.second} & set(assigned)],
        [f"{store.storage}/{commit.files[name]}" for name in files],
    )


@checks_keywords
def audit(
    store: Location | Snapshot,
    basins: Paths | None = None,
    *,
    level: int = PARTITION_LEVEL,
    spec: SampleSpec | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> list[Leak]:
    """Find pairs of ROIs in different partitions that share a basin, ground, or context and days.

    An ROI's basin is the one that it records, and also the one of `basins` that it overlaps most.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.
    basins : optional
        HydroBASINS files. By default, the basins that the store holds.
    level : int
        The HydroBASINS level of the basins that partitions keep whole.
    spec : SampleSpec, optional
        Gives the size and the days of the context window. By default, the loader's.
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.

    Returns
    -------
    list of Leak
        Each pair, and what it shares.

    Examples
    --------
    >>> gffzarr.curate.audit(store)
    []
    """
    store = Snapshot.open(store, storage_options)
    rois = store.roi_table[store.roi_table["partition"] != NO_PARTITION]
    world = given_basins(basins, level) if basins else recorded_basins(store)
    shapes = roi_shapes(store, rois.index)
    ids = basin_ids_of(rois, world, home_basins(world, shapes) if world else None)
    pairs = [*leaks.shared_basins(ids), *leaks.neighbours(store, shapes, spec or SampleSpec())]
    return _across(pairs, rois["partition"])


def _across(pairs: list[Leak], partition: pd.Series) -> list[Leak]:
    sides = ({partition[leak.first], partition[leak.second]} for leak in pairs)
    return [
        leak for leak, p in zip(pairs, sides, strict=True) if len(p) > 1 and NO_PARTITION not in p
    ]


def _draw(
    world: Basins,
    rois: pd.DataFrame,
    homes: pd.Series,
    pairs: list[Leak],
    gauge_homes: np.ndarray,
    seed: int,
) -> np.ndarray:
    """A partition for each basin. Basins whose ROIs would leak into each other stay together."""
    tied = DisjointSet(range(len(world)))
    for leak in [*pairs, *leaks.shared_basins(basin_ids_of(rois, world, homes))]:
        tied.merge(homes[leak.first], homes[leak.second])
    unit, units = pd.factorize(np.array([tied[basin] for basin in range(len(world))]))
    if len(units) < PARTITIONS:
        raise InputError(
            f"{PARTITIONS} partitions need as many separate basins, and there are {len(units)}. "
            "Give basins over a wider area, or split by a finer `level=`."
        )

    def counts(basins: Any, kinds: Any = 0) -> np.ndarray:
        table = np.zeros((len(units), np.max(kinds) + 1))
        np.add.at(table, (unit[np.asarray(basins)], np.asarray(kinds)), 1)
        return table

    every = np.arange(len(world))
    groups = [
        counts(every, world.table["continent"]),
        counts(every, world.table["zone"]),
        counts(homes),
        counts(homes[rois["label_source"] == "kurosiwo"]),
        counts(gauge_homes[gauge_homes >= 0]),
    ]
    return deal(groups, seed)[unit]


def _check_drawn(partition: pd.Series, homes: pd.Series, of_basin: np.ndarray) -> None:
    """A release that is ingested after a drawing brings partitions of its own."""
    placed = partition[(partition != NO_PARTITION) & (homes >= 0)]
    if len(strays := placed.index[placed != of_basin[homes[placed.index]]]):
        raise InputError(
            f"The partitions of {some(strays, 3)} are not those drawn for their basins, so nothing "
            "was changed. Use `redraw=True`, or ingest the release into a new store."
        )


def _partitions_seen(
    world: Basins, rois: pd.DataFrame, homes: pd.Series, todo: pd.Index
) -> np.ndarray:
    """The partition of each basin, as the store's ROIs show it.

    Without basin files, a basin's partition is known only from the ROIs that it has.
    """
    seen: dict[int, set[int]] = defaultdict(set)
    for roi, ids in basin_ids_of(rois, world, homes).items():
        for basin in ids:
            seen[basin] |= {rois.at[roi, "partition"]} - {NO_PARTITION}
    of_basin = np.array([min(seen[i]) if len(seen[i]) == 1 else NO_PARTITION for i in world.ids])
    if len(unseen := todo[of_basin[homes[todo]] == NO_PARTITION]):
        names = some(f"{roi} (basin {world.ids[homes[roi]]})" for roi in unseen)
        raise InputError(
            f"No one partition is known for the basin of {names}, so nothing was changed. Ingest "
            "the release with its partitions/partition_N.gpkg, or replace every partition, and "
            "with them the benchmark, by `redraw=True`."
        )
    return of_basin


def _with_listed_gauges(store: Snapshot, of_gauge: pd.Series, redrawn: bool) -> pd.Series:
    """Gauges that the store already lists keep their partitions."""
    files, listed = store.commit.files, {}
    if GAUGES in files:
        table = pd.read_csv(
            io.BytesIO(index.read_file(store.storage, files[GAUGES])), dtype=str, na_filter=False
        )
        ids, numbers = table["gauge_id"].str.removeprefix("'"), table["partition"].astype(int)
        listed = {g: n for g, n in zip(ids, numbers, strict=True) if n != NO_PARTITION}
    for number in range(0 if redrawn else PARTITIONS):
        if key := files.get(f"caravan_partition_{number}.txt"):
            listed |= dict.fromkeys(
                index.read_file(store.storage, key).decode("utf-8-sig").split(), number
            )
    return pd.Series(of_gauge.to_dict() | listed, dtype=int).sort_index()


def _commit(
    store: Snapshot, assigned: dict[str, int], files: dict[str, bytes], drawing: bool
) -> index.Commit:
    before = store.partitions.to_dict()

    def change(current: dict[str, int]) -> dict[str, int]:
        if current != before:
            raise StoreError(f"The partitions of {store.storage} changed meanwhile. Run it again.")
        # ROIs that the store lacks stay listed, so that a later ingest cannot restore old places.
        return (dict.fromkeys(current, NO_PARTITION) if drawing else current) | assigned

    commit = index.commit(store.storage, partitions=change, files=files)
    catalogs.refresh(store.storage)
    return commit
