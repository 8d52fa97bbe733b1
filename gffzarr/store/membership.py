"""Which of the release's ROIs are in the benchmark, and which are only extras."""

import json
from dataclasses import dataclass
from typing import Self

from gffzarr.store.manifest import to_json

# The name of this record among a commit's files.
MEMBERSHIP = "membership.json"


@dataclass(frozen=True)
class Membership:
    """The ids that ingest has found in a release's rois/, and those that it found only elsewhere.

    An extra is in no fold, whatever partition lists it. The store need not hold either kind.
    """

    benchmark: frozenset[str] = frozenset()
    extras: frozenset[str] = frozenset()

    def __or__(self, other: "Membership") -> "Membership":
        """An ROI once seen in rois/ stays in the benchmark: a user may hold part of a release."""
        benchmark = self.benchmark | other.benchmark
        return Membership(benchmark, (self.extras | other.extras) - benchmark)

    def to_bytes(self) -> bytes:
        return to_json({"benchmark": sorted(self.benchmark), "extras": sorted(self.extras)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        document = json.loads(data)
        return cls(frozenset(document["benchmark"]), frozenset(document["extras"]))
