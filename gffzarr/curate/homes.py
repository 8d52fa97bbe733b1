"""The basins that partitions are made of, and which of them each ROI lies in."""

import io
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import geopandas
import pandas as pd

from gffzarr.curate.basins import PARTITION_LEVEL, Basins, Paths, read_basin_file, read_basins
from gffzarr.errors import InputError
from gffzarr.schema import PARTITIONS
from gffzarr.store import Snapshot, index

# How far an ROI at sea, or a gauge on the shore, may be from its basin.
ROI_REACH_DEGREES, GAUGE_REACH_DEGREES = 0.5, 0.1
# These take precedence over the release's partition_N.gpkg and caravan_partition_N.txt.
DRAWN_BASINS, GAUGES = "drawn_basins.parquet", "gauge_partitions.csv"


def given_basins(paths: Paths | None, level: int) -> Basins:
    if not paths:
        raise InputError(f"The store has no basin files. Give level-{level} basins with `basins=`.")
    return read_basins(paths, level).at_level(level)


def recorded_basins(store: Snapshot) -> Basins | None:
    """The basins that the store's partitions were drawn on, each with its `partition`."""
    files = store.commit.files
    if DRAWN_BASINS in files:
        return Basins(
            geopandas.read_parquet(io.BytesIO(index.read_file(store.storage, files[DRAWN_BASINS])))
        )
    names = [f"partition_{number}.gpkg" for number in range(PARTITIONS)]
    if not all(name in files for name in names):
        return None
    tables = []
    with TemporaryDirectory() as folder:
        for number, name in enumerate(names):
            Path(folder, name).write_bytes(index.read_file(store.storage, files[name]))
            tables.append(
                read_basin_file(Path(folder, name), PARTITION_LEVEL).assign(partition=number)
            )
    return Basins(pd.concat(tables))


def home_basins(world: Basins, shapes: Mapping[str, Any]) -> pd.Series:
    """The position of the basin that each ROI overlaps most; -1 if none is near."""

    def home(shape: Any) -> int:
        touched, areas = world.under(shape)
        return (
            touched[areas.argmax()] if len(touched) else world.nearest(shape, ROI_REACH_DEGREES)[0]
        )

    return pd.Series({roi: home(shape) for roi, shape in shapes.items()}, dtype=int)


def basin_ids_of(
    rois: pd.DataFrame, world: Basins | None, homes: pd.Series | None
) -> dict[str, set[int]]:
    """The basins of each ROI. The level-4 one that it records is no part of a finer `world`."""
    ids: dict[str, set[int]] = {roi: set() for roi in rois.index}
    if world is None or world.levels[0] <= PARTITION_LEVEL:
        ids |= {roi: {int(basin)} for roi, basin in rois["basin"].dropna().items()}
    if world is not None and homes is not None:
        for roi, home in homes[homes >= 0].items():
            ids[roi].add(int(world.ids[home]))
    return ids
