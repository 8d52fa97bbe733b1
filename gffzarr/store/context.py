"""A coarse layer in memory, as sources give it and cubes give it back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from gffzarr.grid import Grid
from gffzarr.schema import tally_impossible


@dataclass(frozen=True)
class Context:
    """One context layer of an ROI, in memory.

    `values` is [band, latitude, longitude], north up.

    A daily layer is [band, day, latitude, longitude], with `days` as increasing datetime64.
    `impossible` counts the values that its source found out of range, and made NaN.
    """

    values: np.ndarray
    grid: Grid
    bands: tuple[str, ...]
    days: np.ndarray | None = None
    impossible: int = field(default=0, kw_only=True)


def load_context(source: Callable[[], Context]) -> Context:
    """Call a source, and keep count of the impossible values that it masks."""
    with tally_impossible() as tally:
        context = source()
    return replace(context, impossible=context.impossible + tally.count)
