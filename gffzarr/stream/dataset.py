"""`gffzarr.dataset`: a map-style dataset for users' own `DataLoader`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from torch.utils.data import Dataset

from gffzarr.io import Location
from gffzarr.store import Snapshot
from gffzarr.stream.samples import Batch
from gffzarr.stream.selection import Samples, choose_samples


class TileDataset(Dataset[Batch]):
    """Sample i is row i of `tiles`, with the keys of a batch."""

    def __init__(self, samples: Samples, transform: Callable[[Batch], Batch] | None) -> None:
        self.reader, self.tiles, self._positions = samples.reader, samples.table, samples.positions
        self.transform = transform

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, item: int) -> Batch:
        return self.__getitems__([item])[0]

    def __getitems__(self, items: Sequence[int]) -> list[Batch]:
        """`DataLoader` calls this, so that a whole batch takes one round of requests."""
        batch = self.reader.read(self._positions[list(items)])
        if self.transform:
            batch = self.transform(batch)
        return [{name: values[i] for name, values in batch.items()} for i in range(len(items))]


def dataset(
    store: Location | Snapshot,
    fold: int = 0,
    split: str | None = None,
    *,
    tiles: pd.DataFrame | None = None,
    size: int | tuple[int, int] | None = None,
    overlap: int | tuple[int, int] = 0,
    windows: Mapping[str, Any] | None = None,
    transform: Callable[[Batch], Batch] | None = None,
    skip_incomplete: bool = False,
    include_built: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **sample_options: Any,
) -> TileDataset:
    """The samples of a split, as a torch `Dataset`. The arguments are those of `gffzarr.loader`."""
    samples = choose_samples(
        Snapshot.open(store, storage_options),
        fold,
        split or ("train" if windows is None else "all"),
        tiles=tiles,
        size=size,
        overlap=overlap,
        windows=windows,
        skip_incomplete=skip_incomplete,
        include_built=include_built,
        **sample_options,
    )
    return TileDataset(samples, transform)
