"""What the store's writer is given for each ROI, and what it says of one that failed."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gffzarr.errors import RoiConflict, Unreachable, one_line
from gffzarr.grid import Grid, Window
from gffzarr.store.context import Context
from gffzarr.store.roi import Roi

T = TypeVar("T")
# Yields each window of the grid in turn as [band, y, x], in the layer's values and fill.
FineSource = Callable[[Grid, Sequence[Window]], Generator[np.ndarray, None, None]]


@dataclass(frozen=True)
class RoiPlan:
    """An ROI and where its layers come from. Sources run on workers, so they must pickle.

    `tiles` holds each tile's first row and column on the ROI's grid. `coast_km` maps boxes in
    degrees, [tile, 4], to distances. `attributes` gives extra attributes by layer name, and
    `stamps` the version of each source that those do not already tell.
    """

    roi: Roi
    tiles: np.ndarray
    coast_km: Callable[[np.ndarray], np.ndarray]
    fine: Mapping[str, FineSource]
    context: Mapping[str, Callable[[], Context]]
    attributes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    stamps: Mapping[str, str] = field(default_factory=dict)

    @property
    def layers(self) -> list[str]:
        return [*self.fine, *self.context]


class Failure(NamedTuple):
    """Why a task failed. `conflict` is the fact behind a `RoiConflict`.

    `overtaken` means that another writer changed the ROI first, so that a new plan may succeed.
    """

    message: str
    conflict: str | None = None
    overtaken: bool = False


def attempt(task: Callable[..., T | Failure], *arguments: Any) -> T | Failure:
    """Keep one ROI's fault from stopping the others. An outage is no fault of one ROI."""
    try:
        return task(*arguments)
    except Unreachable:
        raise
    except Exception as error:
        return Failure(one_line(error), error.fact if isinstance(error, RoiConflict) else None)
