"""The index: immutable Parquet tables, and `store.json`, the commit that names them."""

import io
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gffzarr.errors import Damaged, MissingObject, StoreError
from gffzarr.geo import lonlat_bounds
from gffzarr.io import Range, Storage, fetch
from gffzarr.schema import CUBE_LAYERS
from gffzarr.store.layout import revision_of
from gffzarr.store.manifest import FORMAT_VERSION, digest, parse_versioned, to_json
from gffzarr.store.membership import MEMBERSHIP, Membership
from gffzarr.store.reader import CubeReader

COMMIT = "store.json"

_TEXT, _INT, _FLOAT, _TIME = pa.string(), pa.int32(), pa.float64(), pa.timestamp("us")
_COUNTS = ("n_background", "n_permanent_water", "n_flooded", "n_radar")
SCHEMAS = {
    "rois": pa.schema(
        dict.fromkeys(["id", "site"], _TEXT)
        | dict.fromkeys(["pre_date", "post_date"], _TIME)
        | {"lead_days": _INT, "dfo_id": _TEXT, "partition": _INT}
        | dict.fromkeys(["origin", "label_source", "continent"], _TEXT)
        | {"basin": pa.int64(), "backscatter": _TEXT, "invented": pa.bool_(), "tiles": _INT}
        | dict.fromkeys(["layers", "path", "crs"], _TEXT)
        | dict.fromkeys(["west", "south", "east", "north"], _FLOAT)
    ),
    "tiles": pa.schema(
        {"roi": _TEXT}
        | dict.fromkeys(["tile", "row", "col"], _INT)
        | {"lon": _FLOAT, "lat": _FLOAT, "partition": _INT, "coast_km": pa.float32()}
        | dict.fromkeys(["climate_zone", *_COUNTS], _INT)
    ),
    "statistics": pa.schema(
        dict.fromkeys(["roi", "layer", "band"], _TEXT)
        | dict.fromkeys(["count", "mean", "variance"], _FLOAT)
    ),
    "partitions": pa.schema({"roi": _TEXT, "partition": _INT}),
}
NO_PARTITION = -1
# The tables that derive from the cubes, and the column of each that names the ROI.
ROI_COLUMNS = {"rois": "id", "tiles": "roi", "statistics": "roi"}


@dataclass(frozen=True)
class Commit:
    """One version of a store's index.

    `tables` and `files` map names to keys; `files` are kept beside the partitions.
    """

    tables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_bytes(cls, data: bytes, storage: Storage) -> "Commit":
        document = parse_versioned(data, "gffzarr-store", f"{storage}/{COMMIT}")
        if not {"tables", "files"} <= set(document):
            raise Damaged(f"{storage}/{COMMIT} is damaged. Run `gffzarr verify`.")
        return cls(document["tables"], document["files"])

    def to_bytes(self) -> bytes:
        return to_json({"format": "gffzarr-store", "version": FORMAT_VERSION, **vars(self)})

    @property
    def identity(self) -> str:
        """Equal for stores with equal indexes, wherever they are."""
        return digest(to_json(self.tables))


def read_commit(storage: Storage) -> Commit:
    try:
        return Commit.from_bytes(storage.read(COMMIT), storage)
    except FileNotFoundError as error:
        raise MissingObject(
            f"There is no gffzarr store at {storage}: it has no {COMMIT}. "
            "Check the path, or make a store with `gffzarr ingest`."
        ) from error


def read_file(storage: Storage, key: str) -> bytes:
    """One of a commit's `files`."""
    data = storage.read(key)
    if f"/{digest(data)}/" not in key:
        raise Damaged(f"{storage}/{key} is damaged. Run `gffzarr verify`.")
    return data


def read_membership(storage: Storage, commit: Commit) -> Membership:
    key = commit.files.get(MEMBERSHIP)
    return Membership.from_bytes(read_file(storage, key)) if key else Membership()


def find_cubes(storage: Storage) -> dict[str, str]:
    """The path of each ROI's newest published cube, by listing rather than from the index."""
    paths = (f"rois/{name}" for name in storage.list("rois") if name.endswith(".zarr"))
    cubes = {}
    for path in sorted(paths, key=revision_of):
        with suppress(Damaged, MissingObject):
            if (cube := CubeReader(storage, path)).layers:
                cubes[cube.roi.id] = path
    return cubes


def read_tables(storage: Storage, commit: Commit, names: Iterable[str]) -> dict[str, pa.Table]:
    tables = {name: SCHEMAS[name].empty_table() for name in names}
    keys = {name: commit.tables[name] for name in tables if name in commit.tables}
    ranges = [Range(key, about="The index") for key in keys.values()]
    for (name, key), data in zip(keys.items(), fetch(storage, ranges), strict=True):
        if not key.endswith(f"-{digest(data)}.parquet"):
            raise Damaged(f"The index: {storage}/{key} is damaged. Run `gffzarr verify`.")
        # Without threads, so that a later fork has no pool to inherit.
        tables[name] = pq.ParquetFile(pa.BufferReader(bytes(data))).read(use_threads=False)
    return tables


def rows_of(cube: CubeReader) -> dict[str, pa.Table]:
    """A cube's rows in the index, partitions apart."""
    roi, columns = cube.roi, cube.read_tile_list()
    count = cube.manifest.tile_count
    boxes = lonlat_bounds(roi.grid, np.stack([columns["row"], columns["col"]], axis=1))
    bounds = (*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0))
    layers = [name for name in CUBE_LAYERS if name in cube.layers]
    summary = {
        **vars(roi),
        **dict(zip(("west", "south", "east", "north"), bounds, strict=True)),
        "lead_days": roi.lead_days,
        "continent": roi.continent,
        "tiles": count,
        "layers": ",".join(layers),
        "path": cube.path,
        "crs": roi.grid.crs,
    }
    tiles = dict.fromkeys(SCHEMAS["tiles"].names, np.zeros(count, np.int32))
    tiles |= {**columns, "roi": np.full(count, roi.id), "tile": np.arange(count)}
    statistics = [
        dict(zip(SCHEMAS["statistics"].names, (roi.id, name, band, *moments), strict=True))
        for name in layers
        for band, moments in zip(cube.layers[name].bands, cube.layers[name].moments, strict=False)
    ]
    return {
        "rois": pa.Table.from_pylist([summary], SCHEMAS["rois"]),
        "tiles": pa.Table.from_pydict(tiles, SCHEMAS["tiles"]),
        "statistics": pa.Table.from_pylist(statistics, SCHEMAS["statistics"]),
    }


def check_writable(storage: Storage) -> None:
    """Refuse a place that holds anything but a store of a format that this release knows."""
    storage.check_writable()
    # Emptiness first: a store that another writer begins meanwhile always starts with its commit.
    if storage.is_empty():
        return
    if not storage.exists(COMMIT):
        raise StoreError(
            f"{storage} is not empty and is not a gffzarr store, so nothing was written. "
            "Choose a new or empty place."
        )
    Commit.from_bytes(storage.read(COMMIT), storage)


def create(storage: Storage) -> None:
    """Begin an empty store, unless there is one."""
    check_writable(storage)
    storage.update(COMMIT, lambda old: old or Commit().to_bytes())


def commit(
    storage: Storage,
    rows: Callable[[pd.DataFrame], Sequence[Mapping[str, pa.Table]]] = lambda rois: (),
    partitions: Callable[[dict[str, int]], Mapping[str, int]] = lambda current: current,
    files: Mapping[str, bytes] | None = None,
    base: Commit | None = None,
    membership: Membership | None = None,
) -> Commit:
    """Publish a new index on top of the current one, whoever wrote that.

    `rows` gets the current ROI table and returns `rows_of` each cube to add or replace.
    `partitions` maps the current partitions to the new ones. Both may be called more than once.
    `base` stands in for a current commit that is damaged. `membership` is added to the store's.
    """

    def change(old: bytes | None) -> bytes:
        current = base or (Commit.from_bytes(old, storage) if old else Commit())
        tables = read_tables(storage, current, SCHEMAS)
        listed = tables["partitions"].to_pydict()
        assigned = partitions(dict(zip(listed["roi"], listed["partition"], strict=True)))
        added = rows(tables["rois"].to_pandas().set_index("id"))
        members, contents = read_membership(storage, current), dict(files or {})
        if membership is not None:
            members |= membership
            contents[MEMBERSHIP] = members.to_bytes()
        file_keys = {name: f"index/files/{digest(data)}/{name}" for name, data in contents.items()}
        objects = {key: contents[name] for name, key in file_keys.items()}
        keys = {}
        for name, table in _merge(tables, added, assigned, members.extras).items():
            buffer = io.BytesIO()
            pq.write_table(table, buffer, compression="zstd")
            keys[name] = f"index/{name}-{digest(buffer.getvalue())}.parquet"
            objects[keys[name]] = buffer.getvalue()
        held = {*current.tables.values(), *current.files.values()}
        storage.write_many({key: data for key, data in objects.items() if key not in held})
        return replace(current, tables=keys, files=current.files | file_keys).to_bytes()

    return Commit.from_bytes(storage.update(COMMIT, change), storage)


def _merge(
    tables: Mapping[str, pa.Table],
    added: Sequence[Mapping[str, pa.Table]],
    partitions: Mapping[str, int],
    extras: Collection[str],
) -> dict[str, pa.Table]:
    replaced = pa.array([rows["rois"]["id"][0].as_py() for rows in added], _TEXT)
    listed = sorted(partitions)
    columns = {"roi": listed, "partition": [partitions[roi] for roi in listed]}
    merged = {"partitions": pa.Table.from_pydict(columns, SCHEMAS["partitions"])}
    in_folds = pa.array(
        [NO_PARTITION if roi in extras else partitions[roi] for roi in listed], _INT
    )
    for name, key in ROI_COLUMNS.items():
        kept = tables[name].filter(pc.invert(pc.is_in(tables[name][key], replaced)))
        table = pa.concat_tables([kept, *(rows[name] for rows in added)]).sort_by(key)
        if "partition" in table.column_names:
            places = pc.index_in(table[key], pa.array(listed, _TEXT))
            column = in_folds.take(places).fill_null(NO_PARTITION)
            table = table.set_column(table.column_names.index("partition"), "partition", column)
        merged[name] = table.combine_chunks()
    return merged
