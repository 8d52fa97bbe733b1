"""`gffzarr.loader`: batches of a split, in a reproducible and resumable order."""

import hashlib
from collections.abc import Generator, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any

import pandas as pd
import torch

from gffzarr.errors import InputError
from gffzarr.io import Location
from gffzarr.schema import FLOODED_TILE_PIXELS, SampleSpec
from gffzarr.store import Snapshot
from gffzarr.stream.devices import choose_device
from gffzarr.stream.order import Order
from gffzarr.stream.prefetch import prefetched
from gffzarr.stream.samples import Batch, SampleReader

_SAMPLES_AHEAD = 128


class Loader:
    """The iterable that `gffzarr.loader` makes. Call `set_epoch` before each epoch."""

    # Lightning expects this of anything that has a `sampler`.
    batch_sampler = None

    def __init__(
        self,
        reader: SampleReader,
        tiles: pd.DataFrame,
        order: Order,
        batch_size: int,
        seed: int,
        device: torch.device,
        prefetch: int,
    ) -> None:
        self.reader, self.tiles, self.order = reader, tiles, order
        self.batch_size, self.seed, self.device, self.prefetch = batch_size, seed, device, prefetch
        self.epoch = 0
        self._position, self._resuming = 0, False

    @property
    def spec(self) -> SampleSpec:
        return self.reader.spec

    @property
    def sampler(self) -> "Loader":
        """Where Lightning and other trainers look for `set_epoch`."""
        return self

    def __len__(self) -> int:
        return -(-len(self.order) // self.batch_size)

    def __iter__(self) -> Generator[Batch, None, None]:
        start = self._position if self._resuming else 0
        self._position, self._resuming = start, False
        size = self.batch_size
        positions = self.tiles.index.to_numpy()[self.order.of_epoch(self.seed, self.epoch)]
        batches = (positions[step * size : (step + 1) * size] for step in range(start, len(self)))
        with closing(prefetched(self.reader, batches, self.prefetch, self.device)) as stream:
            for self._position, batch in enumerate(stream, start + 1):
                yield batch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch's order. Naming the epoch of a loaded state keeps its position."""
        if epoch != self.epoch:
            self.epoch, self._position, self._resuming = int(epoch), 0, False

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """All that the order depends on, apart from the seed, the epoch and the rank."""
        names = "\n".join(self.tiles["roi"] + "/" + self.tiles["tile"].astype(str))
        return {
            "tiles": hashlib.sha256(names.encode()).hexdigest()[:16],
            "batch_size": self.batch_size,
            "shuffle": self.order.shuffle,
            "world_size": self.order.world_size,
            "oversample_flooded": float(self.order.oversample_flooded),
        }

    def state_dict(self) -> dict[str, Any]:
        """Plain values. The position counts the batches handed out, not those read ahead."""
        return {
            "seed": self.seed,
            "epoch": self.epoch,
            "position": self._position,
            **self._settings,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration give just the batches that remained. Any rank's state serves."""
        for name, value in self._settings.items():
            if state.get(name) != value:
                raise InputError(
                    f"This state is from a loader with other {name}: {state.get(name)} and not "
                    f"{value}. Make the loader as it was then."
                )
        self.seed, self.epoch = state["seed"], state["epoch"]
        self._position, self._resuming = state["position"], True


def loader(
    store: Location | Snapshot,
    fold: int = 0,
    split: str = "train",
    batch_size: int = 16,
    seed: int = 0,
    *,
    tiles: pd.DataFrame | None = None,
    shuffle: bool | None = None,
    device: torch.device | str | None = None,
    oversample_flooded: float = 1.0,
    rank: int | None = None,
    world_size: int | None = None,
    prefetch: int | None = None,
    skip_incomplete: bool = False,
    include_built: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **sample_options: Any,
) -> Loader:
    """Batches of a split: dicts of tensors in physical units, with NaN where data is missing.

    `tiles` narrows the split. Only "train" shuffles unless `shuffle` says otherwise. `rank` and
    `world_size` come from `torch.distributed`. `prefetch` is in batches. `sample_options` are
    `spec` or its fields (`inputs`, `bands`, `window_degrees`, `window_cells`, `days`,
    `issue_days_before`), `labels`, `context_cache_bytes`, `cache_dir` and `cache_bytes`.
    """
    for name, value in (
        ("batch_size", batch_size),
        ("prefetch", 1 if prefetch is None else prefetch),
    ):
        if not hasattr(value, "__index__") or value < 1:
            raise InputError(f"{name} is a whole number from 1, not {value!r}.")
    target = choose_device(device or "cpu")
    reader = SampleReader(Snapshot.open(store, storage_options), **sample_options)
    chosen = reader.select(
        fold, split, tiles=tiles, skip_incomplete=skip_incomplete, include_built=include_built
    )
    group = torch.distributed
    if world_size is None and group.is_available() and group.is_initialized():
        rank, world_size = group.get_rank() if rank is None else rank, group.get_world_size()
    shuffle = split == "train" if shuffle is None else shuffle
    order = Order(
        flooded=chosen["n_flooded"].to_numpy() > FLOODED_TILE_PIXELS,
        shuffle=shuffle,
        equal_steps=split == "train" or (split == "all" and shuffle),
        rank=rank or 0,
        world_size=1 if world_size is None else world_size,
        oversample_flooded=oversample_flooded,
    )
    ahead = prefetch or min(max(_SAMPLES_AHEAD // batch_size, 2), 32)
    return Loader(reader, chosen, order, int(batch_size), int(seed), target, ahead)
