"""The record of values that were outside their physical range, and so were stored as missing."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gffzarr.store.snapshot import Snapshot

# The attribute of a layer that counts them. A layer that had none lacks it.
IMPOSSIBLE = "impossible_values"


def impossible_values(store: "Snapshot", rois: Iterable[str]) -> dict[str, dict[str, int]]:
    """How many each layer had, by ROI and layer. Those that had none are left out."""
    counts: dict[str, dict[str, int]] = {}
    for roi, cube in store.readers(rois).items():
        for name, record in cube.layers.items():
            if IMPOSSIBLE in record.attributes:
                counts.setdefault(roi, {})[name] = record.attributes[IMPOSSIBLE]
    return counts


def impossible_as_lines(
    counts: Mapping[str, Mapping[str, int]], fate: str = "stored as missing"
) -> list[str]:
    """One line for each ROI that had any."""
    return [
        f"Impossible values in {roi}, {fate}: "
        + ", ".join(f"{count:,} of {name}" for name, count in layers.items())
        for roi, layers in counts.items()
        if layers
    ]
