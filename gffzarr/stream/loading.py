"""`gffzarr.loader`: batches of a split, in a reproducible and resumable order."""

import hashlib
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from gffzarr.errors import InputError
from gffzarr.io import Location
from gffzarr.schema import FLOODED_TILE_PIXELS, SampleSpec
from gffzarr.store import Snapshot
from gffzarr.stream.blocks import DEFAULT_BLOCK_TILES, tile_blocks, window_blocks
from gffzarr.stream.devices import choose_device
from gffzarr.stream.order import Order, random_keys
from gffzarr.stream.prefetch import on_device
from gffzarr.stream.samples import Batch, SampleReader
from gffzarr.stream.selection import Samples, choose_samples

Transform = Callable[[Batch], Any]

_SAMPLES_AHEAD = 128


class Loader:
    """The iterable that `gffzarr.loader` makes. Call `set_epoch` before each epoch.

    `tiles` is the table of its samples: tiles, or windows.
    """

    # Lightning expects this of anything that has a `sampler`.
    batch_sampler = None

    def __init__(
        self,
        samples: Samples,
        order: Order,
        *,
        seed: int,
        block_tiles: int,
        shift: int,
        drop_last: bool,
        transform: Transform | None,
        device: torch.device,
        prefetch: int,
    ) -> None:
        self._samples, self.reader, self.tiles = samples, samples.reader, samples.table
        self.order, self.batch_size, self.seed = order, order.batch_size, seed
        self.shift, self.drop_last, self.transform = shift, drop_last, transform
        self.device, self.prefetch = device, prefetch
        self.epoch = 0
        self._position, self._resuming = 0, False
        self._use_blocks(block_tiles)

    def _use_blocks(self, block_tiles: int) -> None:
        self.block_tiles, overlap_yx = block_tiles, self._samples.overlap_yx
        if block_tiles == 1:
            blocks = None
        elif overlap_yx or self.shift:
            blocks = window_blocks(self.tiles, self.spec.shape_yx, overlap_yx or (0, 0))
        else:
            blocks = tile_blocks(self.tiles, block_tiles) if self.order.shuffle else None
        self.order = replace(self.order, blocks=blocks)

    @property
    def spec(self) -> SampleSpec:
        return self.reader.spec

    @property
    def sampler(self) -> "Loader":
        """Where Lightning and other trainers look for `set_epoch`."""
        return self

    def __len__(self) -> int:
        full, rest = divmod(len(self.order), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def plan(self, start: int = 0) -> tuple[SampleReader, list[np.ndarray], np.ndarray | None]:
        """This epoch from a step on: its reader, its batches' positions and their blocks."""
        rows, blocks = self.order.with_blocks(self.seed, self.epoch)
        size, reader = self.batch_size, self._shifted() if self.shift else self.reader
        remaining = slice(start * size, len(self) * size)
        positions = (rows if self.shift else self._samples.positions[rows])[remaining]
        if blocks is not None:
            blocks = blocks[remaining]
        elif self.block_tiles > 1 and len(positions):
            blocks = reader.nearby_blocks(positions)
        return reader, [positions[at : at + size] for at in range(0, len(positions), size)], blocks

    def _shifted(self) -> SampleReader:
        """A reader of this epoch's windows, each moved at random."""
        from gffzarr.stream.windows import window_centres

        keys = random_keys(2 * len(self.tiles), self.seed, self.epoch, 0, 2).reshape(-1, 2)
        steps = (keys % (2 * self.shift + 1)).astype(np.int64) - self.shift
        rowcols, centres = self.tiles[["row", "col"]].to_numpy() + steps, np.empty((2, len(keys)))
        groups = self.tiles.groupby("roi").indices
        for roi, cube in self.reader.store.readers(groups).items():
            own = groups[roi]
            centres[:, own] = window_centres(cube.roi.grid, rowcols[own], self.spec.shape_yx)
        moved = self.tiles.assign(
            row=rowcols[:, 0], col=rowcols[:, 1], lon=centres[0], lat=centres[1]
        )
        return self.reader.over(moved, moving=True)

    def __iter__(self) -> Generator[Batch, None, None]:
        start = self._position if self._resuming else 0
        self._position, self._resuming = start, False
        reader, batches, blocks = self.plan(start)
        with closing(on_device(reader, batches, self.prefetch, self.device, blocks)) as stream:
            for self._position, batch in enumerate(stream, start + 1):
                yield self.transform(batch) if self.transform else batch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch's order. Naming the epoch of a loaded state keeps its position."""
        if epoch != self.epoch:
            self.epoch, self._position, self._resuming = int(epoch), 0, False

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """What a state must share with this loader."""
        names = "\n".join(self.tiles["roi"] + "/" + self.tiles["tile"].astype(str))
        digest = hashlib.sha256(names.encode())
        if self._samples.overlap_yx or self.shift:
            digest.update(f"{self.spec.shape_yx} {self.shift}".encode())
            digest.update(self.tiles[["row", "col"]].to_numpy("<i8").tobytes())
        return {
            "tiles": digest.hexdigest()[:16],
            "batch_size": self.batch_size,
            "shuffle": self.order.shuffle,
            "world_size": self.order.world_size,
            "oversample_flooded": float(self.order.oversample_flooded),
        }

    def state_dict(self) -> dict[str, Any]:
        """Plain values. The position counts the batches handed out, not those read ahead."""
        return {
            "seed": self.seed,
            "block_tiles": self.block_tiles,
            "epoch": self.epoch,
            "position": self._position,
            **self._settings,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration give just the batches that remained. Any rank's state serves.

        The loader takes the state's `seed` and `block_tiles`, which is 1 in a state without it.
        """
        for name, value in self._settings.items():
            if state.get(name) != value:
                raise InputError(
                    f"This state is from a loader with other {name}: {state.get(name)} and not "
                    f"{value}. Make the loader as it was then."
                )
        self.seed, self.epoch = state["seed"], state["epoch"]
        self._position, self._resuming = state["position"], True
        self._use_blocks(state.get("block_tiles", 1))


def loader(
    store: Location | Snapshot,
    fold: int = 0,
    split: str | None = None,
    batch_size: int = 16,
    seed: int = 0,
    *,
    tiles: pd.DataFrame | None = None,
    size: int | tuple[int, int] | None = None,
    overlap: int | tuple[int, int] = 0,
    windows: Mapping[str, Any] | None = None,
    shift: int = 0,
    shuffle: bool | None = None,
    block_tiles: int = DEFAULT_BLOCK_TILES,
    drop_last: bool = False,
    transform: Transform | None = None,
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

    `split` is "train", or with `windows` "all". `tiles` narrows it. Samples are the listed tiles,
    unless `size` and `overlap` lay xbatcher's grid over them or `windows` maps ROIs to your own
    xbatcher generators. `shift` moves each by up to that many pixels, anew in each epoch.

    Only "train" shuffles unless `shuffle` says otherwise. It shuffles runs of `block_tiles`
    adjacent tiles, which are fetched together; 1 gives a full permutation. `transform` changes
    each batch, on its device. `rank` and `world_size` come from `torch.distributed`. `prefetch`
    is in batches. `sample_options` are `spec` or its fields (`inputs`, `bands`, `window_degrees`,
    `window_cells`, `days`, `issue_days_before`), `labels`, `context_cache_bytes`, `cache_dir` and
    `cache_bytes`.
    """
    for name, value, least in (
        ("batch_size", batch_size, 1),
        ("prefetch", 1 if prefetch is None else prefetch, 1),
        ("block_tiles", block_tiles, 1),
        ("shift", shift, 0),
    ):
        if not hasattr(value, "__index__") or value < least:
            raise InputError(f"{name} is a whole number from {least}, not {value!r}.")
    if not hasattr(seed, "__index__"):
        raise InputError(f"seed is a whole number, not {seed!r}.")
    target = choose_device(device or "cpu", any_kind=True)
    split = split or ("train" if windows is None else "all")
    samples = choose_samples(
        Snapshot.open(store, storage_options),
        fold,
        split,
        tiles=tiles,
        size=size,
        overlap=overlap,
        windows=windows,
        skip_incomplete=skip_incomplete,
        include_built=include_built,
        **sample_options,
    )
    group = torch.distributed
    if world_size is None and group.is_available() and group.is_initialized():
        rank, world_size = group.get_rank() if rank is None else rank, group.get_world_size()
    shuffle = split == "train" if shuffle is None else shuffle
    order = Order(
        flooded=samples.table["n_flooded"].to_numpy() > FLOODED_TILE_PIXELS,
        shuffle=shuffle,
        equal_steps=split == "train" or (split == "all" and shuffle),
        rank=rank or 0,
        world_size=1 if world_size is None else world_size,
        oversample_flooded=oversample_flooded,
        batch_size=int(batch_size),
    )
    return Loader(
        samples,
        order,
        seed=int(seed),
        block_tiles=int(block_tiles),
        shift=int(shift),
        drop_last=drop_last,
        transform=transform,
        device=target,
        prefetch=prefetch or min(max(_SAMPLES_AHEAD // batch_size, 2), 32),
    )
