"""From plans of ROIs to a committed store: the one writer behind ingest and build.

Each cube is claimed, its shards are written in parallel, it is published, and then the index is
committed. A crash at any point leaves readers the previous commit, and a rerun takes up every
cube that was published.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gffzarr.errors import Damaged, RoiConflict, Unreachable, one_line
from gffzarr.geo import lonlat_bounds
from gffzarr.grid import Grid, Window, by_shard
from gffzarr.io import Storage, run_tasks
from gffzarr.schema import BACKGROUND, CLIMATE_ZONE_BAND, FLOOD, PERMANENT_WATER
from gffzarr.store import catalogs, index, layout
from gffzarr.store.manifest import Manifest, digest, manifest_key, to_json
from gffzarr.store.places import tile_centres
from gffzarr.store.reader import CubeReader
from gffzarr.store.revisions import fold_back
from gffzarr.store.roi import Roi
from gffzarr.store.snapshot import Snapshot
from gffzarr.store.writer import Context, CubeWriter, Written

T = TypeVar("T")
# Yields each window of the grid in turn as [band, y, x], in the layer's values and fill.
FineSource = Callable[[Grid, Sequence[Window]], Generator[np.ndarray, None, None]]
_Shards = list[tuple[Window, list[tuple[int, Window]]]]

TILES_PER_TASK = 256
_CLASS_COUNTS = {
    "n_background": BACKGROUND,
    "n_permanent_water": PERMANENT_WATER,
    "n_flooded": FLOOD,
}


@dataclass(frozen=True)
class RoiPlan:
    """An ROI and where its layers come from. Sources run on workers, so they must pickle.

    `tiles` holds each tile's first row and column on the ROI's grid. `coast_km` maps boxes in
    degrees, [tile, 4], to distances. `attributes` gives extra attributes by layer name.
    """

    roi: Roi
    tiles: np.ndarray
    coast_km: Callable[[np.ndarray], np.ndarray]
    fine: Mapping[str, FineSource]
    context: Mapping[str, Callable[[], Context]]
    attributes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def layers(self) -> list[str]:
        return [*self.fine, *self.context]


class Failure(NamedTuple):
    """Why a task failed. `conflict` is the fact behind a `RoiConflict`."""

    message: str
    conflict: str | None = None


class _Part(NamedTuple):
    """A task's result. The `columns` of an ROI's parts add up to its tile list."""

    written: list[Written]
    columns: dict[str, np.ndarray]


def attempt(task: Callable[..., T], *arguments: Any) -> T | Failure:
    """Keep one ROI's fault from stopping the others. An outage is no fault of one ROI."""
    try:
        return task(*arguments)
    except Unreachable:
        raise
    except Exception as error:
        return Failure(one_line(error), error.fact if isinstance(error, RoiConflict) else None)


def open_for_writing(storage: Storage) -> Snapshot:
    """The store at `storage`, begun if that place is empty."""
    index.create(storage)
    storage.child(index.COMMIT).check_shared("Put the store in a bucket.")
    return Snapshot(storage)


def write_rois(
    storage: Storage,
    plans: Sequence[RoiPlan],
    *,
    replace: bool | Collection[str] = False,
    advance: Callable[[float], None] = lambda rois: None,
) -> dict[str, Failure]:
    """Write and commit the layers that the store lacks. Returns why each failed ROI failed.

    With `replace`, or if it names them, ROIs that the store holds are written whole as new
    revisions.
    """
    held = Snapshot(storage).roi_table["path"].to_dict()
    failures: dict[str, Failure] = {}

    def run(
        tasks: list[tuple[str, Callable[[], Any]]], on_done: Callable[[int], None] = lambda i: None
    ) -> dict[str, list[Any]]:
        results = defaultdict(list)
        outcomes = run_tasks([partial(attempt, task) for _, task in tasks], on_done)
        for (roi, _), outcome in zip(tasks, outcomes, strict=True):
            if isinstance(outcome, Failure):
                failures.setdefault(roi, outcome)
            results[roi].append(outcome)
        return {roi: outcomes for roi, outcomes in results.items() if roi not in failures}

    by_id = {plan.roi.id: plan for plan in plans}
    anew = by_id if replace is True else replace or ()
    claimed = run(
        [(i, partial(_claim, storage, p, held.get(i), i in anew)) for i, p in by_id.items()]
    )
    writers, work = {}, {}
    for roi, [(path, manifest)] in claimed.items():
        writers[roi] = CubeWriter(storage, path, by_id[roi].roi, by_id[roi].attributes)
        work[roi] = list(_tasks(writers[roi], by_id[roi], manifest))
    tasks = [(roi, task) for roi in work for task in work[roi]]
    parts = run(tasks, lambda i: advance(1 / len(work[tasks[i][0]])))
    advance(len(plans) - len(parts))
    ready = [roi for roi in writers if roi not in failures]
    published = run(
        [(roi, partial(_publish, writers[roi], parts.get(roi, []), held.get(roi))) for roi in ready]
    )
    if published:
        _commit(storage, {roi: rows for roi, [rows] in published.items()})
    return failures


def _commit(storage: Storage, rows: dict[str, dict[str, Any]]) -> None:
    def newest(current: Any) -> Iterator[Mapping[str, Any]]:
        """Another writer may have committed a later revision, or other layers, meanwhile."""
        for roi, tables in rows.items():
            path, layers = (tables["rois"][name][0].as_py() for name in ("path", "layers"))
            theirs = current["path"].get(roi)
            if theirs is None or layout.revision_of(theirs) < layout.revision_of(path):
                yield tables
            elif theirs == path:
                same = current.at[roi, "layers"] == layers
                yield tables if same else index.rows_of(CubeReader(storage, path))

    index.commit(storage, lambda current: list(newest(current)))
    catalogs.refresh(storage)


def _claim(
    storage: Storage, plan: RoiPlan, held: str | None, replace: bool
) -> tuple[str, Manifest]:
    """Choose the cube to write. Writers share one only if they would write the same bytes."""
    claims = {name: to_json(dict(plan.attributes.get(name, {}))) for name in plan.layers}
    claims["tiles"] = plan.tiles.astype("<i8").tobytes()
    digests = {name: digest(data) for name, data in claims.items()}

    def stake(old: bytes | None) -> bytes:
        manifest = Manifest.from_bytes(old, plan.roi.id) if old else Manifest(plan.roi)
        finished = manifest.layers if path == held else {}
        new = {name: claim for name, claim in digests.items() if name not in finished}
        if to_json(manifest.roi.to_json()) != to_json(plan.roi.to_json()):
            raise FileExistsError("description or grid")
        for name, claim in new.items():
            if manifest.claims.setdefault(name, claim) != claim:
                raise FileExistsError("tile list" if name == "tiles" else f"{name}, half written")
        return manifest.to_bytes()

    for revision in count(layout.revision_of(held) + replace if held else 0):
        path = layout.cube_path(plan.roi.id, revision)
        try:
            return path, Manifest.from_bytes(storage.update(manifest_key(path), stake), path)
        except (FileExistsError, Damaged) as error:
            if path == held and isinstance(error, Damaged):
                raise
            if path == held:
                raise RoiConflict(f"The store holds {plan.roi.id} with another {error}.") from error
    raise AssertionError


def _tasks(writer: CubeWriter, plan: RoiPlan, manifest: Manifest) -> Iterator[Callable[[], _Part]]:
    if not manifest.columns:
        yield partial(_locate_tiles, plan.roi.grid, plan.tiles, plan.coast_km)
    for name, load in plan.context.items():
        if name not in manifest.layers:
            yield partial(_write_context, writer, name, load, plan.tiles)
    groups: list[_Shards] = [[]]
    for item in by_shard(plan.tiles).items():
        if sum(len(parts) for _, parts in groups[-1]) >= TILES_PER_TASK:
            groups.append([])
        groups[-1].append(item)
    for name, source in plan.fine.items():
        if name not in manifest.layers:
            for group in groups:
                yield partial(_write_fine, writer, name, source, group, len(plan.tiles))


def _locate_tiles(grid: Grid, tiles: np.ndarray, coast_km: Callable[..., np.ndarray]) -> _Part:
    lon, lat = tile_centres(grid, tiles)
    columns = {
        "row": tiles[:, 0].astype(np.int32),
        "col": tiles[:, 1].astype(np.int32),
        "lon": lon,
        "lat": lat,
        "coast_km": coast_km(lonlat_bounds(grid, tiles)).astype(np.float32),
    }
    return _Part([], columns)


def _write_context(
    writer: CubeWriter, name: str, load: Callable[[], Context], tiles: np.ndarray
) -> _Part:
    context, columns = load(), {}
    if CLIMATE_ZONE_BAND in context.bands:
        row, col = np.floor(context.grid.rowcol(*tile_centres(writer.roi.grid, tiles))).astype(int)
        zones = np.pad(context.values[context.bands.index(CLIMATE_ZONE_BAND)], 1)
        zone = zones[np.clip(row + 1, 0, len(zones) - 1), np.clip(col + 1, 0, zones.shape[1] - 1)]
        columns["climate_zone"] = np.where(zone >= 0.5, np.round(zone), 0).astype(np.int32)
    return _Part([writer.write_context(name, context)], columns)


def _pixel_counts(name: str, values: np.ndarray) -> dict[str, Any]:
    if name == "floodmap":
        return {column: np.count_nonzero(values == c) for column, c in _CLASS_COUNTS.items()}
    return {"n_radar": np.count_nonzero(~np.isnan(values[0]))} if name == "s1" else {}


def _write_fine(
    writer: CubeWriter, name: str, source: FineSource, shards: _Shards, tile_count: int
) -> _Part:
    columns: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(tile_count, np.int32))
    windows = [window for _, parts in shards for _, window in parts]

    def pieces(parts: list[tuple[int, Window]]) -> Iterator[tuple[Window, np.ndarray]]:
        for position, window in parts:
            values = next(stream)
            for column, pixels in _pixel_counts(name, values).items():
                columns[column][position] += pixels
            yield window, values

    with closing(source(writer.roi.grid, windows)) as stream:
        written = [writer.write_shard(name, shard, pieces(parts)) for shard, parts in shards]
    return _Part(written, dict(columns))


def _publish(writer: CubeWriter, parts: list[_Part], held: str | None) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for part in parts:
        for name, values in part.columns.items():
            columns[name] = columns[name] + values if name in columns else values
    manifest = writer.publish([written for part in parts for written in part.written], columns)
    cube = CubeReader(writer.storage, writer.path, manifest)
    return index.rows_of(fold_back(cube, held) if held and held != cube.path else cube)
