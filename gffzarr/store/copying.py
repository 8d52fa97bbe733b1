"""`gffzarr.copy`: a whole store made of some ROIs and layers of another."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import dask
import numpy as np

from gffzarr.errors import Damaged, InputError, StoreError, check_known, checks_keywords
from gffzarr.io import Location, Range, Storage, fetch, progress_bar, run_tasks
from gffzarr.schema import CUBE_LAYERS
from gffzarr.store import catalogs, index, metadata
from gffzarr.store.damage import check_objects
from gffzarr.store.jobs import open_for_writing
from gffzarr.store.manifest import Manifest, ObjectRecord, manifest_key
from gffzarr.store.reader import CubeReader
from gffzarr.store.snapshot import Snapshot
from gffzarr.store.writer import GroupWriter

# ROIs are copied and committed this many at a time.
WAVE = 48
_BYTES_PER_TASK = 16 * 2**20
# Copying mostly waits, so it takes more threads than there are cores.
_THREADS = 8


@checks_keywords
def copy(
    store: Location | Snapshot,
    dest: Location,
    *,
    rois: str | Collection[str] | None = None,
    bbox: Sequence[float | str] | None = None,
    layers: str | Collection[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    dest_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> list[str]:
    """Copy some ROIs and layers of a store into another, without decoding them.

    The copy is a whole store, with its own index and catalogs. It keeps the partitions, so a score
    that lacks any ROI of its split is marked as partial. A rerun adds only what is missing.

    Parameters
    ----------
    store : str, path or Store
        The store to copy from: a folder, a bucket or a web address.
    dest : str or path
        An empty folder or bucket prefix, or an earlier copy.
    rois : str or list of str, optional
        ROI ids, or patterns such as ``"45*"``. By default, every ROI.
    bbox : four numbers, optional
        West, south, east and north in degrees. Only ROIs with a tile in it are copied, each whole.
    layers : str or list of str, optional
        The layers to take besides the labels. By default, all that each ROI has.
    storage_options : dict, optional
        fsspec options for both places.
    dest_options : dict, optional
        fsspec options for `dest` alone.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    list of str
        The ids of the chosen ROIs, all of which `dest` now holds.

    Examples
    --------
    >>> copied = gffzarr.copy(store, "laptop-store", rois=[roi], layers=["s1", "hand"])
    >>> copied == [roi]
    True
    """
    source = Snapshot.open(store, storage_options)
    rois, layers = _listed(rois), _listed(layers)
    check_known("layer", layers or (), CUBE_LAYERS)
    chosen = _choose(source, rois, bbox)
    target = source.storage.beside(dest, dest_options or storage_options)
    if (
        f"{target.url}/".startswith(f"{source.storage.url}/")
        and target.options == source.storage.options
    ):
        raise InputError(f"{target} is, or is inside, the store to copy. Choose another place.")
    source.storage.check_shared("Copy without a cluster.")
    before = open_for_writing(target)
    _copy_partitions(source, before)
    held = before.roi_table["path"].to_dict()
    threads = max(_THREADS, dask.config.get("num_workers", None) or 0)
    with (
        progress_bar("Copying", len(chosen), progress) as advance,
        dask.config.set(num_workers=threads),
    ):
        for start in range(0, len(chosen), WAVE):
            cubes = source.readers(chosen[start : start + WAVE]).values()
            _copy_cubes(list(cubes), target, held, layers, advance)
        catalogs.refresh(target)
    return chosen


def _copy_cubes(
    cubes: Sequence[CubeReader],
    target: Storage,
    held: Mapping[str, str],
    layers: Collection[str] | None,
    advance: Callable[[float], None],
) -> None:
    """Copy their objects, publish the cubes and commit them."""
    plans = run_tasks([partial(_plan, c, target, held.get(c.roi.id), layers) for c in cubes])
    missing = {key: record for _, objects in plans for key, record in objects.items()}
    tasks = [partial(_copy_objects, cubes[0].storage, target, part) for part in _in_groups(missing)]
    run_tasks(tasks, lambda _: advance(len(cubes) / len(tasks)))
    pairs = zip(cubes, plans, strict=True)
    rows = run_tasks([partial(_publish, c.path, target, manifest) for c, (manifest, _) in pairs])
    index.commit(target, lambda _: rows)


def _listed(names: Collection[str] | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


def _choose(store: Snapshot, patterns: Collection[str] | None, bbox: Any) -> list[str]:
    ids = store.roi_table.index.tolist()
    for pattern in patterns or ():
        if not any(fnmatchcase(roi, pattern) for roi in ids):
            check_known("ROI", [pattern], ids)
    if patterns is not None:
        ids = [roi for roi in ids if any(fnmatchcase(roi, pattern) for pattern in patterns)]
    if bbox is not None:
        from gffzarr.geo import cut_box, wrapped
        from gffzarr.store.footprints import roi_shapes

        box = cut_box(wrapped(*_checked(bbox)))
        ids = [roi for roi, shape in roi_shapes(store, ids).items() if shape.intersects(box)]
    if not ids:
        raise InputError(f"No ROI of {store.storage} is chosen, so nothing was copied.")
    return ids


def _checked(bbox: Any) -> list[float]:
    try:
        west, south, east, north = map(float, bbox)
    except (TypeError, ValueError):
        west = south = east = north = np.nan
    if not (-90 <= south < north <= 90 and max(abs(west), abs(east)) <= 360 and west != east):
        raise InputError(f"bbox is west, south, east and north in degrees, not {bbox}.")
    return [west, south, east, north]


def _copy_partitions(source: Snapshot, target: Snapshot) -> None:
    ours = source.partitions.to_dict()

    def merged(theirs: dict[str, int]) -> dict[str, int]:
        if any(theirs.get(roi, number) != number for roi, number in ours.items()):
            raise StoreError(f"{target.storage} has other partitions. Copy into a new place.")
        return theirs | ours

    files = {
        name: index.read_file(source.storage, key) for name, key in source.commit.files.items()
    }
    members = index.read_membership(source.storage, source.commit)
    has_members = files.pop(index.MEMBERSHIP, None) is not None
    index.commit(
        target.storage, partitions=merged, files=files, membership=members if has_members else None
    )


def _plan(
    cube: CubeReader, target: Storage, held: str | None, layers: Collection[str] | None
) -> tuple[Manifest, dict[str, ObjectRecord]]:
    """The manifest that the copy will have, and the objects to copy for it, by key in the store."""
    key, ours = manifest_key(cube.path), cube.manifest
    (data,) = fetch(target, [Range(key, optional=True)])
    theirs = Manifest.from_bytes(data, f"{target}/{key}") if data else Manifest(ours.roi)
    chunks = {name: record for name, record in theirs.objects.items() if "/c/" in name}
    if (
        held not in (None, cube.path)
        or (theirs.layers and theirs.roi != ours.roi)
        or any(ours.objects.get(name, record) != record for name, record in chunks.items())
    ):
        raise StoreError(f"{target} holds another version of {ours.roi.id}. Copy into a new place.")
    names = [n for n in ours.layers if layers is None or n in layers or n == "floodmap"]
    manifest = replace(
        ours,
        layers={name: ours.layers[name] for name in names} | theirs.layers,
        columns=ours.columns | theirs.columns,
        claims={n: c for n, c in ours.claims.items() if n in names or n not in ours.layers}
        | theirs.claims,
    )
    arrays = tuple(f"{path}/" for path in metadata.describe(manifest).nodes)
    new = {
        n: r for n, r in ours.objects.items() if n.startswith(arrays) and n not in theirs.objects
    }
    manifest.objects = theirs.objects | new
    missing = {f"{cube.path}/{name}": record for name, record in new.items()}
    # What a stopped copy left is kept if it is right.
    left = (
        {name: missing[name] for name in target.find(cube.path) if name in missing} if new else {}
    )
    intact = left.keys() - check_objects(target, left).keys()
    return manifest, {name: record for name, record in missing.items() if name not in intact}


def _in_groups(objects: Mapping[str, ObjectRecord]) -> Iterator[dict[str, ObjectRecord]]:
    group, size = {}, 0
    for key, record in objects.items():
        group[key], size = record, size + record["size"]
        if size >= _BYTES_PER_TASK:
            yield group
            group, size = {}, 0
    if group:
        yield group


def _copy_objects(source: Storage, target: Storage, objects: Mapping[str, ObjectRecord]) -> None:
    ranges = [Range(key, 0, record["size"]) for key, record in objects.items()]
    found = dict(zip(objects, fetch(source, ranges), strict=True))
    for key, data in found.items():
        if hashlib.sha256(data).hexdigest() != objects[key]["sha256"]:
            raise Damaged(f"{source}/{key} is damaged. Run `gffzarr verify` on that store.")
    target.write_many(found if target.local else {key: bytes(data) for key, data in found.items()})


def _publish(path: str, target: Storage, manifest: Manifest) -> dict[str, Any]:
    """Write the groups' metadata and then the manifest, and give the cube's rows in the index."""
    groups = metadata.describe(manifest)._replace(nodes={})
    manifest.objects |= GroupWriter(target, path).write_metadata(groups)
    target.write(manifest_key(path), manifest.to_bytes())
    return index.rows_of(CubeReader(target, path, manifest))
