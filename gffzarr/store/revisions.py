"""Revisions of a cube: folding a needless one back into its original, and pruning old ones."""

import re
import time
from dataclasses import replace

from gffzarr.errors import Damaged, MissingObject
from gffzarr.io import PARTIAL, Storage
from gffzarr.store import layout
from gffzarr.store.damage import check_cube
from gffzarr.store.manifest import Manifest, manifest_key
from gffzarr.store.reader import CubeReader
from gffzarr.store.snapshot import Snapshot
from gffzarr.store.stamps import add_stamps, read_stamps, stamps_key

# What a writer has stored but not yet committed looks like litter, so litter must be this old.
LITTER_SECONDS = 3600


def fold_back(new: CubeReader, held: str) -> CubeReader:
    """The cube to commit: `new`, unless it is what `held` should be, byte for byte.

    Then `held` is mended from it and keeps its path, so a repeated replacement changes nothing.
    """
    storage = new.storage
    try:
        old = CubeReader(storage, held)
    except (MissingObject, Damaged):
        return new
    if replace(old.manifest, claims={}) != replace(new.manifest, claims={}):
        return new
    for key in check_cube(old):
        inside = key.removeprefix(f"{held}/")
        if inside in new.manifest.objects:
            storage.write(key, storage.read(f"{new.path}/{inside}"))
        else:
            storage.delete([key])
    add_stamps(storage, held, *read_stamps(storage, {new.roi.id: new.path}).values())
    # While the objects go, the claim stays, so that no other writer takes up their remains.
    storage.write(manifest_key(new.path), Manifest(new.roi, claims=new.manifest.claims).to_bytes())
    remove_cube(storage, new.path)
    return old


def remove_cube(storage: Storage, path: str) -> None:
    storage.delete_folder(path)
    storage.delete([stamps_key(path), manifest_key(path)])


def prune(store: Snapshot, dry_run: bool = False) -> list[str]:
    """Delete superseded revisions, and old index tables and partial files. Returns their keys."""
    storage = store.storage
    current = store.roi_table["path"].map(layout.revision_of).to_dict()
    kept = {*store.commit.tables.values(), *store.commit.files.values()}
    cubes, litter = set(), []
    for key, info in storage.find().items():
        match = re.match(r"rois/([^/]+?)(?:\.r(\d+))?(?:\.zarr/|\.manifest\.json$)", key)
        if match and int(match[2] or 0) < current.get(match[1], 0):
            cubes.add(layout.cube_path(match[1], int(match[2] or 0)))
        elif (
            key.endswith(PARTIAL) or re.fullmatch(r"index/\w+-[0-9a-f]{16}\.parquet", key)
        ) and key not in kept:
            age = time.time() - info.modified
            litter += [key] if age > LITTER_SECONDS else []
    if not dry_run:
        for cube in cubes:
            remove_cube(storage, cube)
        storage.delete(litter)
    return sorted([*cubes, *litter])
