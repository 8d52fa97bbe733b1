"""Which samples a rank sees, and in what order: a pure function of the seed and the epoch."""

from dataclasses import dataclass

import numpy as np

from gffzarr.errors import InputError

# Each place in a batch draws on up to this many blocks at a time, and about this many samples.
_OPEN_BLOCKS, _OPEN_SAMPLES = 4, 64
# Smaller batches draw on as many blocks in all as this one does.
_USUAL_BATCH = 16


@dataclass(frozen=True)
class Order:
    """`flooded` marks each of the samples to order.

    With `equal_steps`, the few samples that do not divide among the ranks sit the epoch out.
    Without it, every sample goes to exactly one rank, and a rank may get none.

    Without `blocks`, which numbers each sample's block, a shuffle is a full permutation. With it,
    the blocks are shuffled and dealt to the places in a batch, and each place shuffles the samples
    of a few blocks at a time. A batch then holds samples of different blocks, and a rank has
    whole blocks to fetch.
    """

    flooded: np.ndarray
    shuffle: bool
    equal_steps: bool
    rank: int = 0
    world_size: int = 1
    oversample_flooded: float = 1.0
    blocks: np.ndarray | None = None
    batch_size: int = _USUAL_BATCH

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise InputError(f"rank {self.rank} is not one of {self.world_size} ranks.")
        if self.equal_steps and len(self.flooded) < self.world_size:
            raise InputError(
                f"{len(self.flooded)} tiles cannot train on {self.world_size} ranks. Use fewer."
            )
        if not 1 <= self.oversample_flooded <= 1000:
            raise InputError(f"oversample_flooded is from 1 to 1000: {self.oversample_flooded}.")
        if self.oversample_flooded > 1 and not (self.shuffle and self.equal_steps):
            raise InputError("oversample_flooded is for shuffled training, not for evaluation.")

    @property
    def _repeats(self) -> int:
        return round((self.oversample_flooded - 1) * self.flooded.sum() / self.world_size)

    @property
    def _share(self) -> int:
        share, spare = divmod(len(self.flooded), self.world_size)
        return share + (not self.equal_steps and self.rank < spare)

    def __len__(self) -> int:
        return self._share + self._repeats

    def of_epoch(self, seed: int, epoch: int) -> np.ndarray:
        """Positions in `flooded`. A sample's repeats stay on its rank, so ranks stay disjoint."""
        return self.with_blocks(seed, epoch)[0]

    def with_blocks(self, seed: int, epoch: int) -> tuple[np.ndarray, np.ndarray | None]:
        """`of_epoch`, and the block of each sample in it. Repeats are in blocks of their own."""
        order, ranks = self._of_all_ranks(seed, epoch), self.world_size
        if not self._repeats:
            mine = order[self.rank :: ranks][: self._share]
            return mine, None if self.blocks is None else self.blocks[mine]
        order = order[: self._share * ranks]
        mine = self._with_a_share_of_floods(order)
        wet = mine[self.flooded[mine]]
        wet = wet if len(wet) else mine
        drawn = np.concatenate([mine, np.resize(wet, self._repeats)])
        if self.blocks is None:
            return drawn[_permutation(len(drawn), seed, epoch, self.rank + 1)], None
        copies = np.concatenate([np.zeros_like(mine), 1 + np.arange(self._repeats) // len(wet)])
        blocks = self.blocks[drawn] + copies * (self.blocks.max() + 1)
        dealt = _dealt(blocks, self.batch_size, seed, epoch, self.rank + 1)
        return drawn[dealt], blocks[dealt]

    def _of_all_ranks(self, seed: int, epoch: int) -> np.ndarray:
        if not self.shuffle:
            return np.arange(len(self.flooded))
        if self.blocks is None:
            return _permutation(len(self.flooded), seed, epoch)
        return _dealt(self.blocks, self.batch_size * self.world_size, seed, epoch)

    def _with_a_share_of_floods(self, order: np.ndarray) -> np.ndarray:
        """This rank's samples, with as many flooded ones as any other rank has, or one fewer."""
        owners = np.arange(len(order)) % self.world_size
        if self.blocks is None:
            return order[np.argsort(~self.flooded[order], kind="stable")][owners == self.rank]
        # Ranks take consecutive stretches, so that few blocks are split between them.
        order = order[np.argsort(owners, kind="stable")]
        wet = self.flooded[order]
        owners = np.concatenate([np.sort(part) for part in np.split(owners, [wet.sum()])])
        return order[np.argsort(~wet, kind="stable")][owners == self.rank]


def _dealt(blocks: np.ndarray, places: int, *entropy: int) -> np.ndarray:
    """A shuffle of samples in which each of a batch's `places` goes through its own blocks."""
    count = len(blocks)
    _, block, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    turn = _permutation(len(sizes), *entropy, 0)[block]
    listed = np.argsort(turn, kind="stable")
    lengths = count // places + (np.arange(places) < count % places)
    place = np.repeat(np.arange(places), lengths)
    step = np.arange(count) - (lengths.cumsum() - lengths)[place]
    open_blocks = min(max(_OPEN_SAMPLES // sizes.max(), 1), _OPEN_BLOCKS) * -(
        -_USUAL_BATCH // places
    )
    mixed = np.lexsort((random_keys(count, *entropy, 0, 1), turn[listed] // open_blocks, place))
    order = np.empty(count, np.int64)
    order[step * places + place] = listed[mixed]
    return order


def random_keys(count: int, *entropy: int) -> np.ndarray:
    """NumPy promises a stable stream from its bit generators, but not from their methods."""
    return np.random.PCG64([value % 2**64 for value in entropy]).random_raw(count)


def _permutation(count: int, *entropy: int) -> np.ndarray:
    return np.argsort(random_keys(count, *entropy), kind="stable")
