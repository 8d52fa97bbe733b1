"""Finding what is missing, truncated or altered in a store, and noting it for ingest to mend."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gffzarr.errors import Damaged, MissingObject, Refused, StoreError
from gffzarr.io import PARTIAL, Range, Storage, fetch, run_tasks
from gffzarr.store import catalogs, index
from gffzarr.store.manifest import FORMAT_VERSION, ObjectRecord, manifest_key, to_json
from gffzarr.store.reader import CubeReader

NOTE = "damaged.json"
_BYTES_PER_READ = 64 * 2**20


class Finding(NamedTuple):
    """One fault that was found in a store.

    `roi` is None for the index and the derived files.
    """

    roi: str | None
    key: str
    problem: str

    def __str__(self) -> str:
        return f"{f'ROI {self.roi}: ' if self.roi else ''}{self.key} {self.problem}"


def check_objects(storage: Storage, objects: Mapping[str, ObjectRecord]) -> dict[str, str]:
    """What is wrong with each object that is not as recorded."""
    groups: list[list[str]] = [[]]
    size = 0
    for key, record in objects.items():
        if (size := size + record["size"]) > _BYTES_PER_READ:
            groups.append([])
            size = record["size"]
        groups[-1].append(key)
    problems = {}
    for keys in groups:
        found = fetch(
            storage,
            [Range(key, optional=True, expected_bytes=objects[key]["size"]) for key in keys],
        )
        for key, data in zip(keys, found, strict=True):
            if data is None:
                problems[key] = "is missing"
            elif len(data) < objects[key]["size"]:
                problems[key] = f"is truncated to {len(data)} of {objects[key]['size']} bytes"
            elif hashlib.sha256(data).hexdigest() != objects[key]["sha256"]:
                problems[key] = "is altered"
    return problems


def check_cube(cube: CubeReader) -> dict[str, str]:
    """`check_objects` for a cube, and any chunk that plain Zarr would read and should not."""
    storage, listed = cube.storage, cube.manifest.objects
    problems = check_objects(storage, {f"{cube.path}/{key}": r for key, r in listed.items()})
    arrays = tuple(key.removesuffix("zarr.json") + "c/" for key in listed if key.endswith(".json"))
    with suppress(Refused):
        for path in storage.find(cube.path):
            key = path.removeprefix(f"{cube.path}/")
            if key.startswith(arrays) and key not in listed and not key.endswith(PARTIAL):
                problems[f"{cube.path}/{key}"] = "is not in the manifest"
    return problems


def _check_roi(storage: Storage, roi: str, path: str, rows: dict[str, pa.Table]) -> list[Finding]:
    try:
        cube = CubeReader(storage, path)
    except StoreError as error:
        return [Finding(roi, manifest_key(path), _cause(error))]
    findings = [Finding(roi, key, problem) for key, problem in check_cube(cube).items()]
    if not findings:
        for name, table in index.rows_of(cube).items():
            columns = [c for c in table.column_names if c != "partition"]
            if name in rows and (odd := [c for c in columns if not _same(table[c], rows[name][c])]):
                problem = f"disagrees with the index's {name} table in {', '.join(odd)}"
                findings.append(Finding(roi, path, problem))
    return findings


def _same(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> bool:
    """Bounds are reprojected, and another PROJ may differ in the last digits."""
    if pa.types.is_floating(ours.type) and len(ours) == len(theirs):
        return np.allclose(ours.to_numpy(), theirs.to_numpy(), rtol=1e-12, atol=1e-12)
    return ours.equals(theirs)


def _cause(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "is missing"
    if isinstance(error, Damaged):
        return "is altered or truncated"
    raise error


def _slices(table: pa.Table, column: str) -> Iterator[tuple[str, pa.Table]]:
    """The rows of each ROI in a sorted table. Each is a copy, to pickle at its own size."""
    start = 0
    for run in table[column].value_counts().to_pylist():
        yield run["values"], table.take(np.arange(start, start + run["counts"]))
        start += run["counts"]


def read_intact(
    storage: Storage,
) -> tuple[index.Commit, dict[str, pa.Table], list[Finding]]:
    """The commit, or the catalog's copy of it; the tables that are whole; and what is not."""
    findings = []
    tables: dict[str, pa.Table] = {}
    try:
        commit = index.read_commit(storage)
    except (FileNotFoundError, Damaged) as error:
        ledger = catalogs.read_ledger(storage)
        if ledger is None:
            raise
        commit = index.Commit(**ledger["commit"])
        findings.append(Finding(None, index.COMMIT, _cause(error)))
    for name, key in commit.tables.items():
        try:
            tables |= index.read_tables(storage, commit, [name])
        except StoreError as error:
            findings.append(Finding(None, key, _cause(error)))
    for key in commit.files.values():
        try:
            index.read_file(storage, key)
        except StoreError as error:
            findings.append(Finding(None, key, _cause(error)))
    return commit, tables, findings


def find_damage(storage: Storage, advance: Callable[[float], None]) -> list[Finding]:
    """Read every object. `advance` gets the share of the ROIs that each step has checked."""
    commit, tables, findings = read_intact(storage)
    if "rois" in tables:
        paths = dict(zip(*tables["rois"].select(["id", "path"]).to_pydict().values(), strict=True))
    else:
        paths = index.find_cubes(storage)
    rows: dict[str, dict[str, pa.Table]] = {roi: {} for roi in paths}
    for name, column in index.ROI_COLUMNS.items():
        if name in tables:
            held = dict(_slices(tables[name], column))
            for roi in rows:
                rows[roi][name] = held.get(roi, index.SCHEMAS[name].empty_table())
    tasks = [partial(_check_roi, storage, roi, path, rows[roi]) for roi, path in paths.items()]
    for found in run_tasks(tasks, lambda _: advance(1 / len(tasks))):
        findings += found

    ledger = catalogs.read_ledger(storage)
    if ledger is None:
        return [*findings, Finding(None, catalogs.LEDGER, "is missing or altered")]
    if ledger["commit"] != vars(commit):
        findings.append(
            Finding(None, "catalog.json", f"describes another commit than {index.COMMIT}")
        )
    problems = check_objects(storage, ledger["objects"])
    return findings + [Finding(None, key, problem) for key, problem in problems.items()]


def write_note(storage: Storage, rois: list[str] | None) -> None:
    """Tell the next ingest which ROIs to write again. None says that all is well."""
    if rois is None:
        storage.delete([NOTE] if storage.exists(NOTE) else [])
    else:
        note = {"format": "gffzarr-damage", "version": FORMAT_VERSION, "rois": sorted(set(rois))}
        storage.write(NOTE, to_json(note))


def read_note(storage: Storage) -> list[str] | None:
    (data,) = fetch(storage, [Range(NOTE, optional=True)])
    with suppress(KeyError, TypeError, ValueError):
        note = json.loads(bytes(data))
        return note["rois"] if note["format"] == "gffzarr-damage" else None
    return None


def mend_index(storage: Storage) -> None:
    """Rebuild damaged tables from the cubes. Lost partitions must come from the release again."""
    commit, tables, findings = read_intact(storage)
    if not findings:
        return
    lost = {finding.key for finding in findings}
    whole = index.Commit(
        *({n: key for n, key in keys.items() if key not in lost} for keys in vars(commit).values())
    )
    paths = (
        tables["rois"]["path"].to_pylist()
        if "rois" in tables
        else index.find_cubes(storage).values()
    )
    rows = []
    for path in paths if set(index.ROI_COLUMNS) - set(tables) else ():
        # A cube that cannot be read is in the note too, and is written again.
        with suppress(MissingObject, Damaged):
            rows.append(index.rows_of(CubeReader(storage, path)))
    held = {}
    if "partitions" not in tables and "rois" in tables:
        listed = tables["rois"].select(["id", "partition"]).to_pydict().values()
        held = {roi: n for roi, n in zip(*listed, strict=True) if n != index.NO_PARTITION}
    index.commit(storage, lambda _: rows, lambda current: held | current, base=whole)
