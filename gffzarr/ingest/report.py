"""What an ingest did, and everything that it could not take."""

from dataclasses import dataclass, field
from typing import Any

from gffzarr.errors import GffError, some
from gffzarr.store import gaps_as_lines, impossible_as_lines

_EVERY_NAME = 10**6


@dataclass
class IngestReport:
    """What an ingest did to each ROI.

    `failed` gives each cause; `lacking` the layers asked for that the release does not hold.
    `extras` are the extras that the store holds, and `extras_left_out` the others. `snapped` says
    how far each ROI's radar was moved to fit its grid, in rows and columns.

    `impossible` counts, by ROI and layer, the values that were out of range and are stored as
    missing, and `impossible_held` those that an earlier version stored as they were. `revised` are
    the ROIs whose repair did not come out as they had been.
    """

    ingested: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    empty: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    unlisted: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    extras_left_out: list[str] = field(default_factory=list)
    taken_from_folds: list[str] = field(default_factory=list)
    snapped: dict[str, list[float]] = field(default_factory=dict)
    lacking: dict[str, list[str]] = field(default_factory=dict)
    without_radar: dict[str, list[int]] = field(default_factory=dict)
    impossible: dict[str, dict[str, int]] = field(default_factory=dict)
    impossible_held: dict[str, dict[str, int]] = field(default_factory=dict)
    revised: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    unrecognised: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [
            f"Ingested {len(self.ingested)} ROIs; {len(self.skipped)} were already done; "
            f"{len(self.failed)} failed.",
            *gaps_as_lines(vars(self), _EVERY_NAME),
            *impossible_report(self.impossible, self.impossible_held),
        ]
        if self.extras_left_out:
            lines.append(
                "Left out, as they are not in rois/ and so not in the benchmark: "
                + some(self.extras_left_out, _EVERY_NAME)
            )
        if self.taken_from_folds:
            lines.append(
                f"Taken out of their folds, as extras: {some(self.taken_from_folds, _EVERY_NAME)}. "
                "To be sure of the ensemble's labels, ingest those with `extras=True` and "
                "`replace=True`."
            )
        if self.snapped:
            shifts = (
                f"{roi} ({rows:g} rows, {cols:g} columns)"
                for roi, (rows, cols) in self.snapped.items()
            )
            lines.append(f"Radar snapped to the ROI's grid: {some(shifts, _EVERY_NAME)}")
        if self.empty:
            lines.append(f"Left out, as they list no tiles: {some(self.empty, _EVERY_NAME)}")
        if self.revised:
            lines.append(
                "Repaired as new revisions, whose values may differ from the old: "
                + some(self.revised, _EVERY_NAME)
            )
        if self.damaged:
            hint = ". Extras need `extras=True`." if set(self.damaged) & set(self.extras) else ""
            lines.append(f"Still damaged: {some(self.damaged, _EVERY_NAME)}{hint}")
        if self.unrecognised:
            lines.append(f"Files not recognised: {some(self.unrecognised, 50)}")
        return "\n".join([*lines, *(f"FAILED {roi}: {why}" for roi, why in self.failed.items())])


def impossible_report(
    missing: dict[str, dict[str, int]], held: dict[str, dict[str, int]]
) -> list[str]:
    lines = impossible_as_lines(missing) + impossible_as_lines(held, "kept by an earlier version")
    if held:
        lines.append("`gffzarr ingest --replace --roi ID` stores those as missing.")
    return lines


class IngestFailed(GffError):
    """Some ROIs failed. The others are in the store, and `report` has the whole account."""

    def __init__(self, report: IngestReport) -> None:
        causes = some((f"{roi}: {why}" for roi, why in report.failed.items()), 3)
        super().__init__(f"{len(report.failed)} ROIs failed: {causes}")
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return IngestFailed, (self.report,)
