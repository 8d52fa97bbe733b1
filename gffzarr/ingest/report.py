"""What an ingest did, and everything that it could not take."""

from dataclasses import dataclass, field
from typing import Any

from gffzarr.errors import GffError, some
from gffzarr.store import gaps_as_lines

_EVERY_NAME = 10**6


@dataclass
class IngestReport:
    """`failed` gives each cause; `lacking` the layers asked for that the release does not hold."""

    ingested: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    empty: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    unlisted: list[str] = field(default_factory=list)
    lacking: dict[str, list[str]] = field(default_factory=dict)
    without_radar: dict[str, list[int]] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)
    unrecognised: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [
            f"Ingested {len(self.ingested)} ROIs; {len(self.skipped)} were already done; "
            f"{len(self.failed)} failed.",
            *gaps_as_lines(vars(self), _EVERY_NAME),
        ]
        if self.empty:
            lines.append(f"Left out, as they list no tiles: {some(self.empty, _EVERY_NAME)}")
        if self.damaged:
            lines.append(f"Still damaged: {some(self.damaged, _EVERY_NAME)}")
        if self.unrecognised:
            lines.append(f"Files not recognised: {some(self.unrecognised, 50)}")
        return "\n".join([*lines, *(f"FAILED {roi}: {why}" for roi, why in self.failed.items())])


class IngestFailed(GffError):
    """Some ROIs failed. The others are in the store, and `report` has the whole account."""

    def __init__(self, report: IngestReport) -> None:
        causes = some((f"{roi}: {why}" for roi, why in report.failed.items()), 3)
        super().__init__(f"{len(report.failed)} ROIs failed: {causes}")
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return IngestFailed, (self.report,)
