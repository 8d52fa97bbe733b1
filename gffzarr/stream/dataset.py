"""`gffzarr.dataset`: a map-style dataset for users' own `DataLoader`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from torch.utils.data import Dataset

from gffzarr.io import Location
from gffzarr.store import Snapshot
from gffzarr.stream.samples import Batch, SampleReader


class TileDataset(Dataset[Batch]):
    """Sample i is row i of `tiles`, with the keys of a batch."""

    def __init__(self, reader: SampleReader, tiles: pd.DataFrame) -> None:
        self.reader, self.tiles = reader, tiles
        self._positions = tiles.index.to_numpy()

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, item: int) -> Batch:
        return self.__getitems__([item])[0]

    def __getitems__(self, items: Sequence[int]) -> list[Batch]:
        """`DataLoader` calls this, so that a whole batch takes one round of requests."""
        batch = self.reader.read(self._positions[list(items)])
        return [{name: values[i] for name, values in batch.items()} for i in range(len(items))]


def dataset(
    store: Location | Snapshot,
    fold: int = 0,
    split: str = "train",
    *,
    tiles: pd.DataFrame | None = None,
    skip_incomplete: bool = False,
    include_built: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **sample_options: Any,
) -> TileDataset:
    """The samples of a split. The arguments are those of `gffzarr.loader`."""
    reader = SampleReader(Snapshot.open(store, storage_options), **sample_options)
    chosen = reader.select(
        fold, split, tiles=tiles, skip_incomplete=skip_incomplete, include_built=include_built
    )
    return TileDataset(reader, chosen)
