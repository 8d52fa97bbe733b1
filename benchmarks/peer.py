"""The tuned peer: the fastest loader that we could make of a general library.

TensorStore reads a batch's fine tiles concurrently, with shard indexes cached. Context is in RAM,
and is cut by two matrix products. Two threads keep six batches ahead. It takes missing context for
0, which spares it the work of keeping NaN.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np
import tensorstore
import torch

from gffzarr.grid import cell_offsets
from gffzarr.schema import LAYERS, TILE, SampleSpec
from gffzarr.store import Snapshot

SPEC = SampleSpec()
FINE = ["s1", "dem", "hand", "floodmap"]
THREADS, BATCHES_AHEAD = 2, 6


def _weights(places: np.ndarray, length: int) -> tuple[slice, torch.Tensor]:
    """The source cells under a window along one axis, and bilinear weights: [cell, source]."""
    cells = np.arange(max(int(places[0]), 0), min(int(places[-1]) + 2, length))
    weights = np.maximum(1 - np.abs(places[:, None] - cells), 0).astype(np.float32)
    return slice(cells[0], cells[-1] + 1), torch.from_numpy(weights)


class TunedPeer:
    """Opening the arrays and loading context is done here, outside any timing."""

    def __init__(self, store: Snapshot) -> None:
        self.tiles = list(store.tiles.itertuples())
        storage, self.fine, self.context = store.storage, {}, {}
        base: dict[str, Any] = {"driver": "file", "path": f"{storage.root}/"}
        if storage.is_s3:
            bucket, _, prefix = f"{storage.root}/".partition("/")
            base = {"driver": "s3", "bucket": bucket, "path": prefix, "aws_region": "us-east-1"}
            base["aws_credentials"] = {"type": "environment"}
            base["endpoint"] = storage.options["endpoint_url"]
        shared = tensorstore.Context({"cache_pool": {"total_bytes_limit": 2**24}})
        for roi, cube in store.readers(store.roi_table.index).items():
            for name in FINE:
                place = base | {"path": f"{base['path']}{cube.path}/fine/{name}/"}
                spec = {"driver": "zarr3", "kvstore": place, "recheck_cached_data": False}
                self.fine[roi, name] = tensorstore.open(spec, context=shared, read=True).result()
            for name in set(SPEC.inputs) - set(FINE):
                layer = cube.read_context(name, SPEC.bands_of(name))
                values = (
                    layer.values
                    if layer.days is None
                    else layer.values.swapaxes(0, 1)[-SPEC.days :]
                )
                planes = np.nan_to_num(values).reshape(-1, *layer.grid.shape)
                self.context[roi, name] = layer.grid, torch.from_numpy(planes)

    def batch(self, positions: np.ndarray) -> dict[str, torch.Tensor]:
        tiles = [self.tiles[position] for position in positions]
        reads = {
            name: [
                self.fine[t.roi, name][..., t.row : t.row + TILE, t.col : t.col + TILE].read()
                for t in tiles
            ]
            for name in FINE
        }
        batch, offsets = {}, cell_offsets(SPEC)
        for name in SPEC.inputs:
            if LAYERS[name].scale == "fine":
                continue
            batch[name] = torch.empty(len(tiles), *SPEC.shape_of(name))
            for tile, out in zip(tiles, batch[name], strict=True):
                grid, planes = self.context[tile.roi, name]
                row, col = grid.rowcol(tile.lon, tile.lat)
                rows, down = _weights(row - 0.5 + offsets / grid.y_step, grid.height)
                cols, across = _weights(col - 0.5 + offsets / grid.x_step, grid.width)
                torch.matmul(
                    down, planes[:, rows, cols] @ across.T, out=out.view(-1, *out.shape[-2:])
                )
        for name, futures in reads.items():
            stacked = np.stack([future.result() for future in futures])
            batch[name] = torch.from_numpy(stacked).view(len(tiles), *SPEC.shape_of(name))
        return batch

    def epoch(self, seed: int, size: int = 16) -> Iterator[dict[str, torch.Tensor]]:
        order = np.random.default_rng(seed).permutation(len(self.tiles))
        batches = (order[start : start + size] for start in range(0, len(order), size))
        torch.get_num_threads()  # fixes this thread's count before the pool's threads lower theirs
        with ThreadPoolExecutor(THREADS, "peer", torch.set_num_threads, (1,)) as pool:
            pending = deque(pool.submit(self.batch, one) for one in islice(batches, BATCHES_AHEAD))
            while pending:
                pending.extend(pool.submit(self.batch, one) for one in islice(batches, 1))
                yield pending.popleft().result()
