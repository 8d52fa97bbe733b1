"""Tiles to tensors: the one reader behind the loader, the dataset and the patches."""

import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from gffzarr.errors import InputError, check_known
from gffzarr.grid import Window, reach
from gffzarr.io import DEFAULT_DISK_BYTES, DiskCache, Location
from gffzarr.schema import LAYERS, TILE, SampleSpec
from gffzarr.store import ChunkRead, CubeReader, Snapshot, run_reads
from gffzarr.stream.buffers import BufferPool
from gffzarr.stream.windows import (
    DEFAULT_CACHE_BYTES,
    ContextCache,
    ContextCells,
    Tables,
    cut_windows,
)

Batch = dict[str, torch.Tensor]
Allocate = Callable[[tuple[int, ...], str], torch.Tensor]


class SampleReader:
    """Reads any tiles of a store in one round of requests. Safe across threads, fork and pickle.

    `spec_fields` change `spec`. With `labels`, a sample also holds `floodmap`. `windows` stands in
    for `store.tiles`: any roi, row, col, lon and lat, ROI by ROI, labelled with a batch's `index`.
    """

    def __init__(
        self,
        store: Snapshot,
        spec: SampleSpec | None = None,
        *,
        labels: bool = True,
        windows: pd.DataFrame | None = None,
        context_cache_bytes: int = DEFAULT_CACHE_BYTES,
        cache_dir: Location | None = None,
        cache_bytes: int = DEFAULT_DISK_BYTES,
        **spec_fields: Any,
    ) -> None:
        check_known("option", spec_fields, [field.name for field in fields(SampleSpec)])
        given = {name: value for name, value in spec_fields.items() if value is not None}
        self.store, self.spec = store, replace(spec or SampleSpec(), **given)
        self.layers = list(dict.fromkeys([*self.spec.inputs, *["floodmap"] * labels]))
        if not self.layers:
            raise InputError("A sample needs at least one input, or the labels.")
        self._fine = [name for name in self.layers if LAYERS[name].scale == "fine"]
        self._coarse = [name for name in self.layers if name not in self._fine]
        self.context_cache_bytes = context_cache_bytes
        self._disk = None if cache_dir is None else DiskCache(cache_dir, cache_bytes)
        tiles = store.tiles if windows is None else windows
        self._index = tiles.index.to_numpy(np.int64)
        codes, rois = tiles["roi"].factorize()
        self._rois, self.roi_of = rois.tolist(), codes
        self._rowcols = tiles[["row", "col"]].to_numpy()
        self._lon, self._lat = tiles["lon"].to_numpy(), tiles["lat"].to_numpy()
        self._by_process: dict[int, tuple[ContextCache, BufferPool]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_process": {}}

    def _memory(self) -> tuple[ContextCache, BufferPool]:
        """A forked child starts afresh, since a thread of its parent may have held a lock."""
        if (process := os.getpid()) not in self._by_process:
            fresh = ContextCache(self.context_cache_bytes), BufferPool()
            self._by_process.setdefault(process, fresh)
        return self._by_process[process]

    @property
    def context_bytes(self) -> int:
        """The size of the context now held in memory."""
        return self._memory()[0].held_bytes

    def select(self, fold: int, split: str, **options: Any) -> pd.DataFrame:
        return self.store.select(fold, split, needs=self.layers, **options)

    def read(
        self,
        positions: Iterable[int],
        cancel: threading.Event | None = None,
        allocate: Allocate | None = None,
    ) -> Batch:
        """The batch of these positions in `store.tiles`, or in `windows`."""
        cache, pool = self._memory()
        index = np.array(positions, np.int64)
        rois = [self._rois[code] for code in self.roi_of[index]]
        cubes = self.store.readers(rois, cancel)
        batch = {
            name: (allocate or pool.empty)(
                (len(index), *self.spec.shape_of(name)), LAYERS[name].dtype
            )
            for name in self.layers
        }
        windows = [Window(row, col) for row, col in self._rowcols[index].tolist()]
        reads: list[ChunkRead] = []
        for name in self._fine:
            for roi, window, out in zip(rois, windows, batch[name].numpy(), strict=True):
                reads += self._plan_fine(cubes[roi], name, window, out.reshape(-1, TILE, TILE))

        def load(new: list[str]) -> dict[str, Tables]:
            """The fine tiles travel in the same round as any context that is not yet held."""
            plans = {(r, n): self._plan_context(cubes[r], n) for r in new for n in self._coarse}
            pending = reads + [read for _, context in plans.values() for read in context]
            reads.clear()
            run_reads(self.store.storage, pending, cancel, self._disk)
            return {
                roi: {n: self._table(cubes[roi], n, plans.pop((roi, n))[0]) for n in self._coarse}
                for roi in new
            }

        tables = cache.get(list(cubes), load)
        outs = {name: batch[name].numpy() for name in self._coarse}
        lon, lat = self._lon[index], self._lat[index]
        cut_windows([tables[roi] for roi in rois], lon, lat, self.spec, outs)
        batch["lead_days"] = torch.tensor([cubes[roi].roi.lead_days for roi in rois])
        batch["index"] = torch.from_numpy(self._index[index])
        return batch

    def _plan_fine(
        self, cube: CubeReader, name: str, window: Window, out: np.ndarray
    ) -> list[ChunkRead]:
        if name == "s1" and cube.roi.lead_days < self.spec.issue_days_before:
            out[...] = np.nan
            return []
        return cube.plan_window(name, window, out, self.spec.bands.get(name))

    def _plan_context(self, cube: CubeReader, name: str) -> tuple[np.ndarray, list[ChunkRead]]:
        spec = self.spec
        return cube.plan_context(name, spec.bands_of(name), spec.days, spec.issue_days_before)

    def _table(self, cube: CubeReader, name: str, values: np.ndarray) -> ContextCells:
        # The tiles of an ROI are adjacent in the index.
        code = self._rois.index(cube.roi.id)
        tiles = slice(*np.searchsorted(self.roi_of, [code, code + 1]))
        grid = cube.layers[name].grid
        return ContextCells.of(
            values, grid, reach(grid, self._lon[tiles], self._lat[tiles], self.spec)
        )
