"""Ingesting the published release."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from gffzarr.errors import Damaged, MissingObject, check_known
from gffzarr.geo import Coastline
from gffzarr.ingest.inventory import Entry
from gffzarr.ingest.opened import Release
from gffzarr.ingest.plan import is_compact
from gffzarr.ingest.report import IngestFailed, IngestReport
from gffzarr.ingest.staging import is_remote
from gffzarr.io import Location, progress_bar
from gffzarr.schema import LAYERS
from gffzarr.store import (
    Failure,
    RoiPlan,
    Snapshot,
    catalogs,
    damage,
    index,
    open_for_writing,
    summarise,
    write_rois,
)


def ingest(
    release: Location,
    store: Location | Snapshot,
    *,
    rois: Collection[str] | None = None,
    layers: Collection[str] | None = None,
    extras: bool = False,
    compact: bool = False,
    replace: bool = False,
    coastline: Location | None = None,
    scratch: Location | None = None,
    storage_options: Mapping[str, Any] | None = None,
    release_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> IngestReport:
    """Add to `store` whatever it lacks of the chosen ROIs and layers, and mend what `verify` found.

    `rois` holds ids or shell patterns. The labels always come. `extras` also takes the ROIs that
    are only in extras.zip; they are in no fold. `storage_options` serve every bucket, unless
    `release_options` are given for the release. Raises `IngestFailed` at the end if any ROI failed.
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
    held = before.roi_table["layers"].str.split(",").to_dict()
    index.commit(
        storage,
        partitions=lambda current: source.partitions | current,
        files=source.kept,
        membership=source.membership(before),
    )
    anew = set(chosen if replace else damaged or ())
    report, todo = IngestReport(unrecognised=source.unrecognised), {}
    for roi in chosen:
        if roi in source.broken:
            report.failed[roi] = source.broken[roi]
        elif new := _to_write(source.entries[roi], wanted, held.get(roi, []), roi in anew, report):
            todo[roi] = new
    rounded = set(todo if compact else ())
    for roi in () if replace else anew.intersection(todo, held):
        # A repair restores the values that the cube had, if its manifest can still tell.
        with suppress(Damaged, MissingObject):
            if (radar := before.reader(roi).layers.get("s1")) and is_compact(radar) != compact:
                rounded ^= {roi}
    with progress_bar("Ingesting", len(todo), progress and bool(todo)) as advance:
        for wave in source.waves(todo, coast, rounded):
            plans = [plan for plan in wave.values() if isinstance(plan, RoiPlan)]
            report.empty += [roi for roi, plan in wave.items() if plan is None]
            advance(len(wave) - len(plans))
            outcomes = wave | write_rois(storage, plans, replace=anew, advance=advance)
            report.failed |= {r: o.message for r, o in outcomes.items() if isinstance(o, Failure)}
            for plan in (plan for plan in plans if plan.roi.id not in report.failed):
                report.ingested.append(plan.roi.id)
                if shift := plan.attributes.get("s1", {}).get("snapped_pixels"):
                    report.snapped[plan.roi.id] = shift

    catalogs.refresh(storage, everything=damaged is not None)
    if damaged is not None:
        report.damaged = [roi for roi in damaged if roi not in report.ingested]
        damage.write_note(storage, report.damaged or None)
    _add_gaps(report, before, Snapshot(storage), source, chosen)
    if report.failed:
        raise IngestFailed(report)
    return report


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
