"""Writing the derived files, and the ledger that says which commit they describe."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import yaml

from gffzarr.errors import Damaged
from gffzarr.io import Storage, run_tasks
from gffzarr.schema import SHARD
from gffzarr.store import codec, metadata
from gffzarr.store.catalogs import stac
from gffzarr.store.catalogs.thumbnail import thumbnail
from gffzarr.store.manifest import ObjectRecord, record_of, sealed, to_json, unsealed
from gffzarr.store.reader import CubeReader
from gffzarr.store.snapshot import Snapshot

INTAKE = "intake.yaml"
LEDGER = "derived.json"


def read_ledger(storage: Storage) -> dict[str, Any] | None:
    """The `commit` and `cubes` that the derived files describe, and those files as `objects`."""
    try:
        return unsealed(storage.read(LEDGER), "gffzarr-catalogs", LEDGER)
    except (FileNotFoundError, Damaged):
        return None


def refresh(storage: Storage, everything: bool = False) -> None:
    """Bring the derived files up to the latest commit, even one made while this runs.

    The ledger goes last and records what the rest describe, so only stale items are rewritten.
    """
    # Not at the top: opening a store must not load GEOS.
    from gffzarr.store.catalogs.geoparquet import geoparquet_objects

    snapshot = Snapshot(storage)
    ledger = None if everything else read_ledger(storage)
    # Version 0.1.0 writes no GeoParquet, and drops that key from a ledger that it rewrites.
    while ledger is None or ledger["commit"] != vars(snapshot.commit) or "geoparquet" not in ledger:
        rois = snapshot.roi_table
        cubes = (rois["path"] + " " + rois["layers"]).to_dict()
        described, records = (ledger["cubes"], ledger["objects"]) if ledger else ({}, {})
        stale = rois.loc[[described.get(roi) != cube for roi, cube in cubes.items()]]
        bounds = stale[["west", "south", "east", "north"]].to_numpy().tolist()
        tasks = [
            partial(_write_item, storage, *item) for item in zip(stale["path"], bounds, strict=True)
        ]
        for written in run_tasks(tasks):
            records |= written
        records |= _write(storage, geoparquet_objects(snapshot, afresh=everything))
        arrays, root = roi_table_objects(rois)
        collection = stac.collection(rois, snapshot.commit.tables)
        tops = {stac.COLLECTION: to_json(collection), stac.CATALOG: to_json(stac.catalog())}
        records |= _write(storage, arrays) | _write(
            storage, root | tops | {INTAKE: intake_yaml(rois)}
        )
        ledger = {
            "commit": vars(snapshot.commit),
            "cubes": cubes,
            "objects": records,
            "geoparquet": True,
        }
        storage.write(LEDGER, sealed("gffzarr-catalogs", ledger))
        snapshot = Snapshot(storage)


def _write(storage: Storage, objects: dict[str, bytes]) -> dict[str, ObjectRecord]:
    storage.write_many(objects)
    return {key: record_of(data) for key, data in objects.items()}


def _write_item(storage: Storage, path: str, bounds: list[float]) -> dict[str, ObjectRecord]:
    """A damaged cube is for `verify` to report, and must not keep others out of the catalog."""
    objects = {}
    with suppress(FileNotFoundError, Damaged):
        cube = CubeReader(storage, path)
        objects[stac.item_key(cube.roi.id)] = to_json(stac.item(cube, bounds))
        if "floodmap" in cube.layers:
            objects[stac.thumbnail_key(cube.roi.id)] = thumbnail(cube)
    return _write(storage, objects)


def intake_yaml(rois: pd.DataFrame) -> bytes:
    """An entry for each ROI that opens `fine`; `.read(group="era5")` opens another group."""
    data, entries = {}, {}
    for roi, path in rois["path"].items():
        data[f"{roi}.zarr"] = {
            "datatype": "intake.readers.datatypes:Zarr",
            "kwargs": {
                "url": f"{{CATALOG_DIR}}/{path}",
                "root": "fine",
                "storage_options": "{STORAGE_OPTIONS}",
            },
            "metadata": {},
            "user_parameters": {},
        }
        entries[roi] = {
            "reader": "intake.readers.readers:XArrayDatasetReader",
            "output_instance": "xarray:Dataset",
            "kwargs": {"args": [f"{{data({roi}.zarr)}}"], "chunks": {"y": SHARD, "x": SHARD}},
            "metadata": {},
            "user_parameters": {},
        }
    empty: dict[str, Any] = {"aliases": {}, "metadata": {}, "user_parameters": {}}
    document = {"version": 2, **empty, "data": data, "entries": entries}
    return yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False).encode()


def roi_table_objects(rois: pd.DataFrame) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """The arrays of the table that `xr.open_zarr(STORE)` gives, and then its root metadata."""
    objects, documents = {}, {}
    for name, column in rois.rename_axis("roi").reset_index().items():
        attributes = {}
        if column.dtype.kind == "M":
            values = column.to_numpy("datetime64[us]").astype(np.int64)
            attributes = {"units": "microseconds since 1970-01-01"}
        elif column.dtype.kind == "f":
            values = column.to_numpy()
        elif column.dtype.kind in "ib":
            values = column.fillna(0).to_numpy(np.int64)
        else:
            values = column.fillna("").to_numpy(object)
        array = metadata.coordinate(str(name), "roi", values, attributes).array
        documents[array.path] = array.metadata(attributes)
        objects[f"{name}/zarr.json"] = to_json(documents[array.path])
        if len(values):
            objects[array.key()] = codec.encode(values)
    title = {"title": "Global Flood Forecasting ROIs; each cube is at its path below this store"}
    return objects, {"zarr.json": to_json(metadata.group_document(title, documents))}
