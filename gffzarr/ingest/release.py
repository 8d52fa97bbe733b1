"""Ingesting the published release."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gffzarr.errors import Damaged, MissingObject, check_known, checks_keywords
from gffzarr.geo import Coastline
from gffzarr.ingest.inventory import Entry
from gffzarr.ingest.opened import Release
from gffzarr.ingest.plan import is_compact
from gffzarr.ingest.report import IngestFailed, IngestReport
from gffzarr.ingest.reruns import Held, with_held_distances
from gffzarr.ingest.staging import is_remote
from gffzarr.io import Location, progress_bar
from gffzarr.schema import LAYERS
from gffzarr.store import (
    Failure,
    RoiPlan,
    Snapshot,
    catalogs,
    damage,
    impossible_values,
    index,
    open_for_writing,
    summarise,
    write_rois,
)

# How often an ROI is planned again after another writer has changed it first.
REPLANS = 3


@checks_keywords
def ingest(
    release: Location,
    store: Location | Snapshot,
    *,
    rois: str | Collection[str] | None = None,
    layers: str | Collection[str] | None = None,
    extras: bool = False,
    compact: bool = False,
    replace: bool = False,
    coastline: Location | None = None,
    scratch: Location | None = None,
    storage_options: Mapping[str, Any] | None = None,
    release_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> IngestReport:
    """Convert the GFF release into a store, or add to the store what it lacks.

    A rerun carries on from a stop, and mends what `verify` found. If any ROI fails, the others are
    written and `IngestFailed` is raised at the end.

    Parameters
    ----------
    release : str or path
        The release's folder or URL, or a Zenodo record such as "zenodo:14184289".
    store : str, path or Store
        The folder or URL to write to.
    rois : str or list of str, optional
        Ids or shell patterns of the ROIs to take. By default, all.
    layers : str or list of str, optional
        The layers to take. By default, all. The labels always come.
    extras : bool
        Also take the ROIs that are only in extras.zip. They are in no fold.
    compact : bool
        Round the radar to 10 mantissa bits, which about halves its bytes.
    replace : bool
        Write anew the ROIs that the store holds from other values, or with another `compact` or
        `coastline`. They are otherwise an error.
    coastline : str or path, optional
        A file of the coastline, instead of the one that comes with gffzarr.
    scratch : str or path, optional
        A folder for downloads and unpacked files.
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.
    release_options : dict, optional
        fsspec options for the release, if they differ from `storage_options`.
    progress : bool
        Whether to show progress.

    Returns
    -------
    IngestReport
        The ROIs that were ingested and skipped. Printing it gives a summary.

    Examples
    --------
    >>> from gffzarr.demo.world import invent_release
    >>> _ = invent_release("release", rois=1, tiles=1)
    >>> report = gffzarr.ingest.ingest("release", "new-store", layers=["hand"], progress=False)
    >>> len(report.ingested)
    1
    """
    rois, layers = ([names] if isinstance(names, str) else names for names in (rois, layers))
    check_known("layer", layers or (), LAYERS)
    wanted = [name for name in LAYERS if not layers or name in layers or name == "floodmap"]
    storage = Snapshot.storage_of(store, storage_options)
    damaged = damage.read_note(storage)
    if damaged is not None:
        damage.mend_index(storage)
    index.check_writable(storage)
    # A store that cannot be written must not be found out after hours of downloading.
    if not storage.local or is_remote(os.fspath(release)):
        storage.check_commits()
    coast = Coastline(coastline, storage.options)
    needed = set(wanted)
    if (replace or damaged) and storage.exists(index.COMMIT):
        needed.update(*Snapshot(storage).roi_table["layers"].str.split(","))
    source = Release(release, storage, needed, scratch, release_options, progress, extras)
    chosen = source.choose(rois)

    before = open_for_writing(storage)
    job = _Job(source, wanted, coast, compact, replace, damaged, progress)
    job.report.unrecognised = source.unrecognised
    job.check_held(before, chosen)
    index.commit(
        storage,
        partitions=lambda current: source.partitions | current,
        files=source.kept,
        membership=source.membership(before),
    )
    overtaken = job.write(before, chosen)
    for _ in range(REPLANS):
        if overtaken:
            job.check_held(now := Snapshot(storage), overtaken)
            overtaken = job.write(now, overtaken)

    report = job.report
    catalogs.refresh(storage, everything=damaged is not None)
    if damaged is not None:
        report.damaged = [roi for roi in damaged if roi not in report.ingested]
        damage.write_note(storage, report.damaged or None)
    after = Snapshot(storage)
    _add_gaps(report, before, after, source, chosen)
    report.impossible = impossible_values(after, sorted(report.ingested + report.skipped))
    if damaged and not replace:
        old, new = before.roi_table["path"], after.roi_table["path"]
        report.revised = [roi for roi in damaged if roi in old and old[roi] != new[roi]]
    if report.failed:
        raise IngestFailed(report)
    return report


@dataclass
class _Job:
    """The settings of one ingest. `damaged` names the ROIs to repair, if this is a repair."""

    source: Release
    wanted: list[str]
    coast: Coastline
    compact: bool
    replace: bool
    damaged: list[str] | None
    progress: bool
    report: IngestReport = field(default_factory=IngestReport)

    def _anew(self, rois: Collection[str]) -> set[str]:
        return set(rois) if self.replace else set(rois).intersection(self.damaged or ())

    def check_held(self, store: Snapshot, rois: list[str]) -> None:
        """Refuse other options than the store's, and fail the ROIs whose sources have changed."""
        for roi in rois:
            self.report.failed.pop(roi, None)
        # extras.zip has other labels for ROIs of the benchmark, which are never taken.
        namesakes = self.source.extras.difference(store.extras)
        held = Held(store, set(rois) - self._anew(rois) - namesakes)
        # A repair keeps what the store has, so there the options need not be given again.
        if "s1" in self.wanted and (self.compact or self.damaged is None):
            held.check_compact(self.compact)
        if not self.coast.is_default or self.damaged is None:
            held.check_coastline(self.coast)
        held.check_sources(self.source, self.wanted, self.report, self.progress)

    def write(self, store: Snapshot, rois: list[str]) -> list[str]:
        """Write what `store` lacks of some ROIs. Returns those that another writer overtook."""
        report, source, anew = self.report, self.source, self._anew(rois)
        held, todo = store.roi_table["layers"].str.split(",").to_dict(), {}
        report.failed |= {roi: source.broken[roi] for roi in rois if roi in source.broken}
        for roi in (roi for roi in rois if roi not in report.failed):
            entry = source.entries[roi]
            if new := _to_write(entry, self.wanted, held.get(roi, []), roi in anew, report):
                todo[roi] = new
        repairs = set() if self.replace else anew.intersection(todo, held)
        rounded = set(todo if self.compact else ())
        for roi in repairs:
            # A repair restores the values that the cube had, if its manifest can still tell.
            with suppress(Damaged, MissingObject):
                radar = store.reader(roi).layers.get("s1")
                if radar and is_compact(radar) != self.compact:
                    rounded ^= {roi}
        failures: dict[str, Failure] = {}
        with progress_bar("Ingesting", len(todo), self.progress and bool(todo)) as advance:
            for wave in source.waves(todo, self.coast, rounded):
                plans = [
                    with_held_distances(plan, store.tiles) if roi in repairs else plan
                    for roi, plan in wave.items()
                    if isinstance(plan, RoiPlan)
                ]
                report.empty += [roi for roi, plan in wave.items() if plan is None]
                advance(len(wave) - len(plans))
                failures |= {roi: why for roi, why in wave.items() if isinstance(why, Failure)}
                failures |= write_rois(
                    store.storage, plans, replace=anew, seen=store, advance=advance
                )
                for plan in (plan for plan in plans if plan.roi.id not in failures):
                    report.ingested.append(plan.roi.id)
                    if shift := plan.attributes.get("s1", {}).get("snapped_pixels"):
                        report.snapped[plan.roi.id] = shift
        report.failed |= {roi: failure.message for roi, failure in failures.items()}
        return [roi for roi, failure in failures.items() if failure.overtaken]


def _add_gaps(
    report: IngestReport, before: Snapshot, after: Snapshot, source: Release, chosen: list[str]
) -> None:
    """Say in the report what is irregular about the store, as far as this ingest concerns it."""
    summary = summarise(after)
    report.absent = sorted(set(summary["absent"]) - set(source.ids))
    report.unlisted = sorted(set(summary["unlisted"]).intersection(chosen))
    report.extras = summary["extras"]
    report.extras_left_out = sorted(set(after.extras) - set(report.extras) - set(chosen))
    was_in_fold = before.roi_table["partition"] != index.NO_PARTITION
    report.taken_from_folds = [roi for roi in report.extras if was_in_fold.get(roi)]
    blind = summary["without_radar"]
    report.without_radar = {roi: blind[roi] for roi in chosen if roi in blind}


def _to_write(
    entry: Entry, wanted: list[str], held: list[str], anew: bool, report: IngestReport
) -> list[str]:
    """The layers to write for an ROI; the reason goes in the report when there are none."""
    if lacking := [name for name in wanted if name not in entry.files and name not in held]:
        report.lacking[entry.id] = lacking
    if not anew:
        new = [name for name in wanted if name in entry.files and name not in held]
        report.skipped += [] if new else [entry.id]
        return new
    if lost := ", ".join(name for name in held if name not in entry.files):
        report.failed[entry.id] = f"replacing it would lose {lost}, which this release lacks"
        return []
    return [name for name in entry.files if name in wanted or name in held]
