"""`gffzarr.verify`: reading a whole store to see that it is whole."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gffzarr.errors import InputError, StoreError, checks_keywords, some
from gffzarr.ingest.report import impossible_report
from gffzarr.io import Location, progress_bar
from gffzarr.schema import LAYERS
from gffzarr.store import Failure, Snapshot, damage, impossible_values


@dataclass
class Verdict:
    """What `verify` found.

    `findings` are damage, and `differences` are from the release.

    `compared` counts the ROIs read beside the release; `uncompared` says what could not be.
    `impossible` and `impossible_held` are as in `IngestReport`; neither is a difference.
    """

    findings: list[damage.Finding] = field(default_factory=list)
    differences: list[damage.Finding] = field(default_factory=list)
    compared: int | None = None
    uncompared: list[str] = field(default_factory=list)
    noted: bool = False
    impossible: dict[str, dict[str, int]] = field(default_factory=dict)
    impossible_held: dict[str, dict[str, int]] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not (self.findings or self.differences or self.uncompared)

    def __str__(self) -> str:
        lines = list(map(str, self.findings))
        if not self.findings:
            lines.append("Every object is whole, and the index and catalogs agree with the cubes.")
        elif self.noted:
            lines.append("Run `gffzarr ingest` again to repair this. Rebuild any built ROI.")
        else:
            rois = some(sorted({finding.roi for finding in self.findings if finding.roi}))
            lines.append(f"With write access, verify again and then ingest. ROIs: {rois or 'none'}")
        lines += [*map(str, self.differences), *(f"Not compared: {x}" for x in self.uncompared)]
        if self.differences:
            lines.append("`gffzarr ingest --replace --roi ID` takes the release's values.")
        if self.ok and self.compared is not None:
            lines.append(f"The values of all {self.compared} ingested ROIs equal the release's.")
        return "\n".join([*lines, *impossible_report(self.impossible, self.impossible_held)])


@checks_keywords
def verify(
    store: Location | Snapshot,
    against: Location | None = None,
    *,
    scratch: Location | None = None,
    storage_options: Mapping[str, Any] | None = None,
    release_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Verdict:
    """Check every object of a store against its checksum.

    The one thing written is a note of damage, for the next ingest to repair. A mere difference from
    a release is not noted, since that release may be the one at fault.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.
    against : str or path, optional
        A release, with which every value is then compared too.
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
    Verdict
        Its `findings` list the damage, and its `differences` where the release differs.

    Examples
    --------
    >>> gffzarr.verify(store).findings
    []
    """
    storage = Snapshot.storage_of(store, storage_options)
    with progress_bar("Checking", 1, progress) as advance:
        verdict = Verdict(damage.find_damage(storage, advance))
    damaged = [finding.roi for finding in verdict.findings if finding.roi]
    try:
        damage.write_note(storage, damaged if verdict.findings else None)
        verdict.noted = True
    except (InputError, OSError, StoreError):  # The user may only be able to read the store.
        pass
    if against is None:
        return verdict
    if any(finding.key.startswith(("store.json", "index/")) for finding in verdict.findings):
        verdict.uncompared.append("any ROI, until the index is repaired")
        return verdict

    from gffzarr.ingest.comparing import compare_with_release
    from gffzarr.ingest.opened import Release

    snapshot = Snapshot(storage)
    rois = snapshot.roi_table.query("origin == 'release'").drop(damaged, errors="ignore")
    layers = set(",".join(rois["layers"]).split(",")).intersection(LAYERS)
    open_release = partial(Release, against, storage, layers, scratch, release_options, progress)
    extras = bool(rois.index.isin(snapshot.extras).any())
    release = open_release(extras)
    # A store from version 0.1.0 does not say which of its ROIs are extras.
    if not extras and not release.benchmark.issuperset(rois.index):
        release = open_release(True)
    cubes, comparable = snapshot.readers(rois.index), {}
    for roi, cube in cubes.items():
        if roi not in release.entries:
            verdict.uncompared.append(f"{roi} ({release.broken.get(roi, 'not in the release')})")
            continue
        comparable[roi] = [name for name in cube.layers if name in release.entries[roi].files]
        if lacking := [name for name in cube.layers if name not in comparable[roi]]:
            verdict.uncompared.append(f"{roi} (the release lacks its {', '.join(lacking)})")
    with progress_bar("Comparing", len(rois), progress) as advance:
        results = compare_with_release(cubes, release, comparable, advance)
    for roi, result in results.items():
        if isinstance(result, Failure):
            verdict.uncompared.append(f"{roi} ({result.message})")
            continue
        for part in result.differences.values():
            verdict.differences.append(damage.Finding(roi, part, "differs from the release"))
        if result.impossible:
            verdict.impossible_held[roi] = result.impossible
    verdict.compared, verdict.impossible = len(rois), impossible_values(snapshot, rois.index)
    return verdict
