"""Running a mapper on windows of a scene, with neighbouring windows sharing one read."""

import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np

from gffzarr.errors import GffError, InputError
from gffzarr.grid import Grid, Window
from gffzarr.labels.mappers import Batch, Mapper
from gffzarr.labels.mosaic import by_cell, gather, hull, read_window
from gffzarr.schema import SHARD, TILE
from gffzarr.store import FineSource

# The windows that start in one square of this side are one task.
CELL = 4 * TILE
BATCH_SIZE = 16
_MOST_ZEROS = 0.05


@dataclass(frozen=True)
class Inputs:
    """One in-event scene and all that is read with it. `layers` may have `hand` and `dem`."""

    grid: Grid
    post: FineSource
    pre: Sequence[FineSource]
    layers: Mapping[str, FineSource]

    def survey(
        self, tiles: Sequence[Window], look: Callable[[np.ndarray], Any]
    ) -> dict[Window, Any]:
        """`look` at the in-event radar of each tile that is clear of the swath's edge."""
        return gather([partial(self._look, cell, look) for cell in by_cell(tiles, SHARD)])

    def infer(self, windows: Sequence[Window], mapper: Mapper) -> dict[Window, np.ndarray]:
        """Logits [member, 3, y, x] of the windows that are clear of every scene's edge."""
        return gather([partial(self._infer, cell, mapper) for cell in by_cell(windows, CELL)])

    def _cut(self, source: FineSource, windows: Sequence[Window]) -> dict[Window, np.ndarray]:
        """The part of each window that is on the grid."""
        parts = {w: part for w in windows if (part := w.overlap(self.grid.extent))}
        if not parts:
            return {}
        area = hull(parts.values())
        values = read_window(source, self.grid, area).astype(np.float32, copy=False)
        return {window: values[:, *part.within(area)] for window, part in parts.items()}

    def _radar(self, source: FineSource, windows: Sequence[Window]) -> dict[Window, np.ndarray]:
        pieces = self._cut(source, windows)
        if any(len(radar) != 2 for radar in pieces.values()):
            raise InputError("A scene must yield VV and VH, as [2, y, x].")
        return {window: radar for window, radar in pieces.items() if _clear(radar)}

    def _look(self, tiles: list[Window], look: Callable[[np.ndarray], Any]) -> dict[Window, Any]:
        return {tile: look(radar) for tile, radar in self._radar(self.post, tiles).items()}

    def _infer(self, windows: list[Window], mapper: Mapper) -> dict[Window, np.ndarray]:
        scenes = []
        for source in (self.post, *self.pre):
            scenes.append(self._radar(source, windows))
            windows = list(scenes[-1])
        layers = {name: self._cut(source, windows) for name, source in self.layers.items()}
        results = {}
        for start in range(0, len(windows), BATCH_SIZE):
            chosen = windows[start : start + BATCH_SIZE]
            post, *pre = (_stacked(scene, chosen) for scene in scenes)
            batch = Batch(post, tuple(pre), **{n: _stacked(v, chosen) for n, v in layers.items()})
            logits = np.stack([_checked(member, batch) for member in mapper.members], axis=1)
            for window, values in zip(chosen, logits, strict=True):
                seen = scenes[0][window].max(axis=0) > 0
                if seen.shape != (TILE, TILE) or not seen.all():
                    values[..., ~np.pad(seen, _padding(seen))] = np.nan
                results[window] = values
        return results


def _clear(radar: np.ndarray) -> bool:
    """Of the swath's edge. Most windows of a sparse scene fail at their first pixel."""
    if not (np.isfinite(radar[0, 0, 0]) and np.isfinite(radar).all()):
        return False
    return bool(np.count_nonzero(radar <= 0) <= _MOST_ZEROS * radar.size)


def _padding(values: np.ndarray) -> list[tuple[int, int]]:
    return [(0, 0)] * (values.ndim - 2) + [(0, TILE - side) for side in values.shape[-2:]]


def _stacked(pieces: Mapping[Window, np.ndarray], windows: Sequence[Window]) -> np.ndarray:
    """A window that passes the grid's last row or column is completed by mirroring."""
    parts = (pieces[window] for window in windows)
    return np.stack(
        [p if p.shape[1:] == (TILE, TILE) else np.pad(p, _padding(p), "symmetric") for p in parts]
    )


def _checked(mapper: Mapper, batch: Batch) -> np.ndarray:
    logits = np.asarray(mapper.logits(batch), np.float32)
    if logits.shape != (len(batch.post), 3, TILE, TILE) or not np.isfinite(logits).all():
        raise GffError(
            f"The {mapper.name} mapper must give finite logits of shape "
            f"{(len(batch.post), 3, TILE, TILE)}; it gave {logits.shape}, or some are not finite."
        )
    return logits


class Spill(MutableMapping[Window, np.ndarray]):
    """Logits kept in a file until their last tile is blended: a long rim holds gigabytes."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...]) -> None:
        self._file, self._shape = file, shape
        self._offsets: dict[Window, int] = {}
        self._free: list[int] = []

    def __setitem__(self, window: Window, logits: np.ndarray) -> None:
        place = (self._free.pop(), os.SEEK_SET) if self._free else (0, os.SEEK_END)
        self._offsets[window] = self._file.seek(*place)
        self._file.write(np.ascontiguousarray(logits).data)

    def __getitem__(self, window: Window) -> np.ndarray:
        self._file.seek(self._offsets[window])
        return np.frombuffer(self._file.read(4 * int(np.prod(self._shape))), "f4").reshape(
            self._shape
        )

    def __contains__(self, window: object) -> bool:
        return window in self._offsets

    def __delitem__(self, window: Window) -> None:
        self._free.append(self._offsets.pop(window))

    def __iter__(self) -> Iterator[Window]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)
