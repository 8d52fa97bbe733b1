"""A release, opened: its ROIs and partitions, and plans of their cubes a wave at a time."""

import os
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from posixpath import basename
from tempfile import NamedTemporaryFile
from typing import Any

from gffzarr.errors import InputError, check_known, redact
from gffzarr.geo import Coastline
from gffzarr.ingest.inventory import Entry, Inventory, read_partitions
from gffzarr.ingest.plan import place_of, plan_roi
from gffzarr.ingest.staging import open_release
from gffzarr.io import Location, Storage, run_tasks, workers_see
from gffzarr.store import COASTLINE, TILES, Failure, Membership, RoiPlan, Snapshot, attempt, digest

# ROIs are staged, written and committed this many at a time.
WAVE = 24


class Release:
    """An open release of GFF.

    `entries` are the ROIs whose meta files can be used, and `broken` says why others cannot.
    `extras` holds the ROIs that are listed or found but not in rois/. They are among the `ids` only
    if `with_extras` is true.
    The options of `store` serve every bucket, unless `options` are given for the release.
    """

    def __init__(
        self,
        release: Location,
        store: Storage,
        layers: Collection[str],
        scratch: Location | None,
        options: Mapping[str, Any] | None,
        progress: bool,
        with_extras: bool = False,
    ) -> None:
        with NamedTemporaryFile() as marker:
            remote_workers = not workers_see(marker.name)
        self._source = open_release(
            os.fspath(release),
            layers=layers,
            extras=with_extras,
            scratch=os.fspath(scratch) if scratch else None,
            release_options=options or store.options,
            scratch_options=store.options,
            remote_workers=remote_workers,
            progress=progress,
        )
        inventory = Inventory(self._source.names, os.fspath(release), with_extras)
        if not inventory.metas:
            raise InputError(
                f"{redact(release)} holds only extras, which are no part of the benchmark. Name "
                "the folder that holds rois/, or add `extras=True`."
            )
        small = [*inventory.metas.values(), *inventory.lists, *inventory.kept]
        staged = self._source.stage(small)

        def read(name: str) -> bytes:
            storage, key = place_of(staged, name)
            return storage.read(key)

        self.ids = list(inventory.metas)
        self.partitions = read_partitions({name: read(name) for name in inventory.lists})
        self.benchmark, self._found_extras = inventory.benchmark, inventory.extras
        self.extras = inventory.extras.union(self.partitions) - self.benchmark
        self._with_extras = with_extras
        self.kept = {basename(name): read(name) for name in inventory.kept}
        found = {
            roi: attempt(lambda roi: inventory.entry(roi, read(inventory.metas[roi])), roi)
            for roi in self.ids
        }
        self._source.discard(small)
        self.entries = {roi: entry for roi, entry in found.items() if isinstance(entry, Entry)}
        self.broken = {roi: why.message for roi, why in found.items() if isinstance(why, Failure)}
        self.unrecognised = inventory.unrecognised(self.entries.values(), self.broken)

    def choose(self, patterns: Collection[str] | None) -> list[str]:
        """The ids that match any shell pattern; each pattern must match one."""
        for pattern in patterns or ():
            if not any(fnmatchcase(roi, pattern) for roi in self.ids):
                if not self._with_extras and any(fnmatchcase(roi, pattern) for roi in self.extras):
                    raise InputError(
                        f"ROI {pattern!r} is not in the release's rois/. If it is one of the "
                        "extras, add `extras=True`."
                    )
                check_known("ROI", [pattern], self.ids)
        return [r for r in self.ids if not patterns or any(fnmatchcase(r, p) for p in patterns)]

    def membership(self, store: Snapshot) -> Membership:
        """What this release tells of the benchmark, given the ROIs that a store holds."""
        # Extras have no ERA5. A listed ROI that is held with it came from another part of rois/.
        held = store.roi_table.index
        elsewhere = set(held) - set(store.lacking(["era5"], held)) - self._found_extras
        return Membership(self.benchmark, self.extras - elsewhere)

    def stamps(self, layers: Mapping[str, list[str]]) -> dict[str, dict[str, str]]:
        """For each ROI, the versions of the files of its `layers`, and of its tile list."""
        files = {roi: self._files(roi, names) for roi, names in layers.items()}
        found = self._source.stamps({name for names in files.values() for name in names})
        stamps = {}
        for roi, names in layers.items():
            entry = self.entries[roi]
            # The label raster gives the grid, and the meta file the description.
            listing = [entry.meta, found[entry.tile_list], found[entry.files["floodmap"]]]
            stamps[roi] = {name: found[entry.files[name]] for name in names}
            stamps[roi][TILES] = digest(repr(listing).encode())
        return stamps

    def _files(self, roi: str, layers: list[str]) -> list[str]:
        entry = self.entries[roi]
        return [entry.tile_list, *(entry.files[name] for name in ("floodmap", *layers))]

    def waves(
        self, layers: Mapping[str, list[str]], coast: Coastline, compact: Collection[str]
    ) -> Iterator[dict[str, RoiPlan | Failure | None]]:
        """Plans for the `layers` of each ROI, valid until the next wave. None means no tiles."""
        queue = list(layers)
        for start in range(0, len(queue), WAVE):
            files = {roi: self._files(roi, layers[roi]) for roi in queue[start : start + WAVE]}
            stamps = self.stamps({roi: layers[roi] for roi in files})
            staged = self._source.stage(sorted({n for names in files.values() for n in names}))
            tasks = [
                partial(
                    attempt,
                    plan_roi,
                    self.entries[roi],
                    layers[roi],
                    {name: staged[name] for name in names},
                    coast,
                    roi in compact,
                    stamps[roi] | {COASTLINE: coast.stamp},
                )
                for roi, names in files.items()
            ]
            yield dict(zip(files, run_tasks(tasks), strict=True))
            self._source.discard(staged)
