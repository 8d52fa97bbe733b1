"""The flood fill: map a wave of tiles, and let the flooded ones open the next."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from gffzarr.grid import Window, blending
from gffzarr.labels.cleaning import CLASSES, most_likely
from gffzarr.labels.inference import CELL, Inputs, Spill
from gffzarr.labels.mappers import LocalMapper, Mapper
from gffzarr.labels.mosaic import Mosaic, by_cell
from gffzarr.labels.seeds import neighbours
from gffzarr.schema import SHARD, TILE

MAX_TILES = 2500
REACH = 3
_LEAST_FLOOD, _MOST_PERMANENT, _LEAST_BACKGROUND = 0.05, 0.5, 0.1
# Cells mapped at once. Their logits (about 150 MB a model) or classes (100 MB) are held together.
_BLENDED_CELLS, _LOCAL_CELLS = 4, 32


def class_counts(classes: np.ndarray) -> list[int]:
    return [int(np.count_nonzero(classes == value)) for value in CLASSES]


def opens_neighbours(classes: np.ndarray) -> bool:
    """Whether a tile is flooded, and is not the sea or a large lake."""
    counts = class_counts(classes)
    background, permanent, flood = np.array(counts) / max(sum(counts), 1)
    return flood > _LEAST_FLOOD and permanent <= _MOST_PERMANENT and background >= _LEAST_BACKGROUND


class _Blended:
    """Maps tiles by blending a mapper's overlapping windows, each of which is inferred once."""

    def __init__(self, inputs: Inputs, mapper: Mapper, file: IO[bytes]) -> None:
        self.inputs, self.mapper = inputs, mapper
        self.logits = Spill(file, (len(mapper.members), len(CLASSES), TILE, TILE))
        self.inferred: set[Window] = set()
        self.visited: set[Window] = set()

    def __call__(self, tiles: list[Window]) -> Iterator[tuple[str, Window, np.ndarray]]:
        logits, members = self.logits, self.mapper.members
        windows = [w for w in blending.covering(tiles) if min(w) >= 0]
        new = [window for window in windows if window not in self.inferred]
        logits.update(self.inputs.infer(new, self.mapper))
        self.inferred.update(new)
        for tile in (tile for tile in tiles if tile in logits):
            blended = blending.blend(tile, logits)
            yield self.mapper.name, tile, most_likely(blended.mean(axis=0))
            if len(members) > 1:
                for member, own in zip(members, most_likely(blended), strict=True):
                    yield member.name, tile, own
        self.visited.update(tiles)
        for window in (w for w in windows if w in logits and self._spent(w)):
            del logits[window]

    def _spent(self, window: Window) -> bool:
        extent = self.inputs.grid.extent
        return all(tile in self.visited or not tile.overlap(extent) for tile in window.blocks())


def _local(
    inputs: Inputs, mapper: LocalMapper, tiles: list[Window]
) -> Iterator[tuple[str, Window, np.ndarray]]:
    for tile, classes in inputs.classify(tiles, mapper).items():
        yield mapper.name, tile, classes


def search(
    inputs: Inputs,
    mapper: Mapper,
    seeds: Sequence[Window],
    blank: Collection[Window],
    max_tiles: int,
    advance: Callable[[float], None],
) -> tuple[dict[str, Mosaic], int]:
    """Uncleaned maps by mapper name, and how many of the tiles that were reached have no radar.

    `blank` holds tiles that are known to have none, and are not read.
    """
    maps = {model.name: Mosaic(inputs.grid) for model in (mapper, *mapper.members)}
    mapped = maps[mapper.name].chunks
    queue, queued, reached = list(seeds), set(seeds), 0
    map_tiles: Callable[[list[Window]], Iterator[tuple[str, Window, np.ndarray]]]
    with TemporaryFile() as file:
        if isinstance(mapper, LocalMapper):
            map_tiles, side, cells = partial(_local, inputs, mapper), SHARD, _LOCAL_CELLS
        else:
            map_tiles, side, cells = _Blended(inputs, mapper, file), CELL, _BLENDED_CELLS
        while queue and (room := max_tiles - len(mapped)) > 0:
            wave, queue, opening = queue[:room], queue[room:], []
            reached += len(wave)
            groups = by_cell((tile for tile in wave if tile not in blank), side)
            for start in range(0, len(groups), cells):
                tiles = [tile for group in groups[start : start + cells] for tile in group]
                for name, tile, classes in map_tiles(tiles):
                    maps[name].put(tile, classes)
                    if name == mapper.name and opens_neighbours(classes):
                        opening.append(tile)
                advance(len(tiles))
            opened = [t for t in neighbours(opening, REACH, inputs.grid) if t not in queued]
            queue += opened
            queued.update(opened)
    return maps, reached - len(mapped)
