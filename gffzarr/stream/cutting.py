"""Cutting context windows, on the CPU or on a GPU, by the same weights and the same gather.

A weighted gather spreads NaN to exactly the cells that touch it, and unlike a matrix product it is
not rounded when a user turns on TF32.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, reduce
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from gffzarr.grid import window_taps
from gffzarr.schema import LAYERS, SampleSpec
from gffzarr.stream.buffers import Allocate
from gffzarr.stream.context_cache import ContextCells

# For each layer, the context of each sample's ROI.
Contexts = Mapping[str, Sequence[ContextCells]]
Gather = Callable[[Tensor], Tensor]


class Uncut(NamedTuple):
    """The source cells under a batch's windows of one layer, which are fewer than the windows'.

    `cells` is [sample, cell, plane], each sample's last cell being NaN. `taps` and `weights` are
    as `window_taps` gives them, and `sizes` is [sample, 2]: the rows and columns in `cells`.
    """

    cells: Tensor
    taps: Tensor
    weights: Tensor | None
    sizes: Tensor
    shape: tuple[int, ...]

    def cut_on(self, device: torch.device) -> Tensor:
        """The windows, [sample, *shape], made on a device."""
        cells, taps, sizes = (
            part.to(device, non_blocking=True) for part in (self.cells, self.taps, self.sizes)
        )
        weights = None if self.weights is None else self.weights.to(device, non_blocking=True)
        samples, count, planes = cells.shape
        flat, shares = _flattened(taps, weights, sizes)
        flat += torch.arange(0, samples * count, count, dtype=flat.dtype, device=device)[
            :, None, None
        ]
        # The whole batch is cut as one window.
        shares = None if shares is None else shares.flatten(0, 1)[None]
        (gather,) = _gathers(flat.flatten(0, 1)[None], shares)
        windows = gather(cells.view(-1, planes))
        return windows.view(samples, -1, planes).mT.contiguous().view(samples, *self.shape)


def cut_windows(
    contexts: Contexts, lon: np.ndarray, lat: np.ndarray, spec: SampleSpec, allocate: Allocate
) -> dict[str, Tensor]:
    """Each layer's windows around the points, on the CPU."""

    @cache
    def gathers_on(grids: tuple, resampling: str) -> list[Gather]:
        taps, weights = window_taps(grids, lon, lat, spec, resampling)
        sizes = torch.tensor([grid.shape for grid in grids], dtype=torch.int32)
        return _gathers(*_flattened(torch.from_numpy(taps), _tensor(weights), sizes))

    windows = {}
    for name, layers in contexts.items():
        gathers = gathers_on(tuple(layer.grid for layer in layers), LAYERS[name].resampling)
        windows[name] = allocate((len(lon), *spec.shape_of(name)), "float32")
        # A sample at a time, so that its window is still in the processor's cache to be turned.
        outs = windows[name].numpy().reshape(len(lon), -1, spec.window_cells**2)
        for gather, layer, planes in zip(gathers, layers, outs, strict=True):
            cv2.transpose(gather(layer.rows).numpy(), planes)
    return windows


def uncut_windows(
    contexts: Contexts, lon: np.ndarray, lat: np.ndarray, spec: SampleSpec, allocate: Allocate
) -> dict[str, Uncut]:
    """What a GPU needs to cut each layer's windows around the points."""

    @cache
    def taps_on(grids: tuple, resampling: str) -> tuple:
        """Taps counted from the first cell that each window uses, that cell, and the one past."""
        taps, weights = window_taps(grids, lon, lat, spec, resampling)
        stop = taps.max(axis=(2, 3)) + 1
        first = np.where(taps < 0, stop[..., None, None], taps).min(axis=(2, 3))
        near = np.where(taps < 0, -1, taps - first[..., None, None])
        # Rounded up, so that batches can reuse one another's memory.
        height, width = (2 * ((stop - first).max(axis=0) // 2 + 1)).tolist()
        spans = np.concatenate([first, stop], axis=1).tolist()
        return torch.from_numpy(near), _tensor(weights), spans, height, width

    uncut = {}
    for name, layers in contexts.items():
        grids = tuple(layer.grid for layer in layers)
        taps, weights, spans, height, width = taps_on(grids, LAYERS[name].resampling)
        cells = allocate((len(lon), height * width + 1, layers[0].rows.shape[1]), "float32")
        cells.numpy()[:, -1] = np.nan
        for layer, out, (top, left, bottom, right) in zip(
            layers, cells.numpy(), spans, strict=True
        ):
            source = layer.rows.numpy()[:-1].reshape(*layer.grid.shape, -1)[top:bottom, left:right]
            out[:-1].reshape(height, width, -1)[: bottom - top, : right - left] = source
        sizes = torch.tensor([(height, width)] * len(lon), dtype=torch.int32)
        uncut[name] = Uncut(cells, taps, weights, sizes, spec.shape_of(name))
    return uncut


def _tensor(values: np.ndarray | None) -> Tensor | None:
    return None if values is None else torch.from_numpy(values)


def _flattened(taps: Tensor, weights: Tensor | None, sizes: Tensor) -> tuple[Tensor, Tensor | None]:
    """Taps along each axis as positions among all cells, with weights: [window, cell², tap²]."""
    height, width = sizes[:, 0, None, None], sizes[:, 1, None, None]
    outside = height * width
    rows = torch.where(taps[:, 0] < 0, outside, taps[:, 0] * width)
    cols = torch.where(taps[:, 1] < 0, outside, taps[:, 1])
    flat = torch.minimum(_outer(torch.add, rows, cols), outside)
    return flat, None if weights is None else _outer(torch.mul, weights[:, 0], weights[:, 1])


def _outer(combine: Callable[[Tensor, Tensor], Tensor], rows: Tensor, cols: Tensor) -> Tensor:
    """Two of [window, cell, tap] to [window, cell², tap²]."""
    windows, cells, taps = rows.shape
    # Both are spelt out along whole rows of cells, so that the innermost loop is a long one.
    down = rows.repeat_interleave(taps, 2).repeat(1, 1, cells)
    across = cols.repeat(1, 1, taps).view(windows, 1, -1)
    return combine(down, across).view(windows, cells**2, taps**2)


def _gathers(flat: Tensor, shares: Tensor | None) -> list[Gather]:
    """For each window, the function from its source cells to its own, each [cell, plane].

    A cell is the weighted sum of its taps, or without weights their largest. All else is prepared
    here, since every call into torch hands the GIL to another thread.
    """
    if shares is None:
        return [partial(_largest, taps) for taps in flat.mT]
    _, count, taps = flat.shape
    starts = torch.arange(0, count * taps, taps, dtype=flat.dtype, device=flat.device)
    pairs = zip(flat.flatten(1), shares.flatten(1), strict=True)
    return [partial(_weighted_sum, starts, *pair) for pair in pairs]


def _largest(taps: Tensor, cells: Tensor) -> Tensor:
    return reduce(torch.fmax, (cells.index_select(0, tap) for tap in taps))


def _weighted_sum(starts: Tensor, taps: Tensor, shares: Tensor, cells: Tensor) -> Tensor:
    # The operator itself: its wrapper in torch.nn costs as much again.
    return torch.embedding_bag(cells, taps, starts, per_sample_weights=shares)[0]
