"""Context, fetched once for each ROI, and the windows that samples cut from it."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
import torch

from gffzarr.grid import Grid, Window, window_taps
from gffzarr.schema import LAYERS, SampleSpec

# 300 ROIs that are each 25,000 pixels a side take under half of this with every input.
DEFAULT_CACHE_BYTES = 4 * 2**30


class ContextCells(NamedTuple):
    """A context layer as one row for each cell, and a last row of NaN for cells outside it.

    A row holds all days and bands, so resampling is a sum of a few contiguous rows.
    """

    grid: Grid
    rows: torch.Tensor

    @classmethod
    def of(cls, values: np.ndarray, grid: Grid, part: Window) -> "ContextCells":
        planes = values.reshape(-1, *grid.shape)[:, *part.slices]
        rows = np.empty((part.height * part.width + 1, len(planes)), np.float32)
        rows[:-1] = planes.reshape(len(planes), -1).T
        rows[-1] = np.nan
        return cls(grid.crop(part), torch.from_numpy(rows))


Tables = dict[str, ContextCells]


def cut_windows(
    samples: Sequence[Tables],
    lon: np.ndarray,
    lat: np.ndarray,
    spec: SampleSpec,
    outs: Mapping[str, np.ndarray],
) -> None:
    """Fill `outs[layer][i]` with the window around point i.

    A weighted gather spreads NaN to exactly the cells that touch it, and unlike a matrix product
    it is not rounded when a user turns on reduced-precision matmul.
    """
    taps_on = cache(lambda grids, resampling: window_taps(grids, lon, lat, spec, resampling))
    count = spec.window_cells**2
    starts = torch.arange(0, 4 * count, 4, dtype=torch.int32)
    for name, out in outs.items():
        tables = [sample[name] for sample in samples]
        cells, weights = taps_on(tuple(table.grid for table in tables), LAYERS[name].resampling)
        for i, planes in enumerate(out.reshape(len(out), -1, count)):
            rows = tables[i].rows
            if weights is None:
                window = reduce(np.fmax, (rows.numpy()[tap] for tap in cells[i].T))
            else:
                taps, shares = (
                    torch.from_numpy(cells[i].ravel()),
                    torch.from_numpy(weights[i].ravel()),
                )
                # The operator itself: its wrapper in torch.nn costs as much again.
                window = torch.embedding_bag(rows, taps, starts, per_sample_weights=shares)[
                    0
                ].numpy()
            planes[...] = window.T  # NumPy transposes twice as fast as torch


class ContextCache:
    """Tables by ROI, within a budget of bytes. Threads that want the same ROI load it once."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes, self.held_bytes = limit_bytes, 0
        self._held: OrderedDict[str, Tables] = OrderedDict()
        self._loading: dict[str, Future[Tables]] = {}
        self._lock = threading.Lock()

    def get(
        self, rois: Sequence[str], load: Callable[[list[str]], Mapping[str, Tables]]
    ) -> dict[str, Tables]:
        """`load` is called first, even with nothing to load, and before any wait for a thread."""
        found, theirs, mine = {}, {}, {}
        with self._lock:
            for roi in rois:
                if roi in self._held:
                    self._held.move_to_end(roi)
                    found[roi] = self._held[roi]
                elif roi in self._loading:
                    theirs[roi] = self._loading[roi]
                else:
                    mine[roi] = self._loading[roi] = Future()
        try:
            found |= load(list(mine))
        finally:
            self._settle(mine, found)
        for roi, future in theirs.items():
            try:
                found[roi] = future.result()
            except CancelledError:
                # That thread failed, perhaps over another ROI, so its error is not this batch's.
                found |= load([roi])
        return found

    def _settle(self, futures: Mapping[str, Future[Tables]], found: Mapping[str, Tables]) -> None:
        with self._lock:
            for roi, future in futures.items():
                del self._loading[roi]
                if roi not in found:
                    future.cancel()
                    continue
                future.set_result(found[roi])
                self._held[roi] = found[roi]
                self.held_bytes += _size(found[roi])
            while self._held and self.held_bytes > self.limit_bytes:
                self.held_bytes -= _size(self._held.popitem(last=False)[1])


def _size(tables: Tables) -> int:
    return sum(table.rows.nbytes for table in tables.values())
