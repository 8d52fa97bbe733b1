import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gffzarr
from gffzarr.errors import InputError
from gffzarr.stream.blocks import DEFAULT_BLOCK_TILES, tile_blocks
from gffzarr.stream.order import Order

flags = st.lists(st.booleans(), min_size=1, max_size=60).map(np.array)


def indexes(batches):
    return [batch["index"].tolist() for batch in batches]


def small(store, **options):
    return gffzarr.loader(store, **{"batch_size": 2, "inputs": ["hand"], **options})


def in_blocks(count, size):
    return None if size == 1 else np.arange(count) // size


@given(flags, st.integers(1, 80), st.booleans(), st.integers(1, 8))
def test_evaluation_sees_each_tile_once(flooded, ranks, shuffle, size):
    blocks = in_blocks(len(flooded), size)
    orders = [Order(flooded, shuffle, False, rank, ranks, 1, blocks, 3) for rank in range(ranks)]
    shares = [order.of_epoch(0, 3) for order in orders]
    assert sorted(np.concatenate(shares)) == list(range(len(flooded)))
    assert list(map(len, shares)) == list(map(len, orders))


@given(flags, st.integers(1, 8), st.sampled_from([1, 2.5]), st.integers(-5, 5), st.integers(1, 8))
def test_training_ranks_are_disjoint_and_equal(flooded, ranks, factor, seed, size):
    ranks, blocks = min(ranks, len(flooded)), in_blocks(len(flooded), size)
    orders = [Order(flooded, True, True, rank, ranks, factor, blocks, 3) for rank in range(ranks)]
    shares = [order.of_epoch(seed, 1) for order in orders]
    assert {len(share) for share in shares} == {len(orders[0])}
    distinct = np.concatenate([np.unique(share) for share in shares])
    assert len(distinct) == len(set(distinct)) == len(flooded) // ranks * ranks


@pytest.mark.parametrize(("size", "ranks"), [(1, 1), (8, 1), (1, 4), (8, 4)])
def test_oversampling_repeats_only_flooded_tiles(size, ranks):
    flooded, blocks = np.arange(40) % 5 == 0, in_blocks(40, size)
    orders = [Order(flooded, True, True, rank, ranks, 3, blocks) for rank in range(ranks)]
    counts = np.bincount(np.concatenate([order.of_epoch(0, 0) for order in orders]))
    assert counts.tolist() == np.where(flooded, 3, 1).tolist()


@pytest.mark.parametrize(("rois", "tiles"), [(300, 500), (40, 50), (4, 500), (3, 4)])
@pytest.mark.parametrize("batch_size", [4, 16, 256])
def test_a_batch_mixes_rois_as_a_full_permutation_does(rois, tiles, batch_size):
    number = np.tile(np.arange(tiles), rois)
    table = pd.DataFrame({"roi": np.repeat(np.arange(rois), tiles)})
    table = table.assign(row=number // 20 * 224, col=number % 20 * 224)

    def distinct(blocks):
        order = Order(number < 0, True, True, blocks=blocks, batch_size=batch_size)
        epochs = [
            table["roi"].to_numpy()[order.of_epoch(0, e)] for e in range(1 + 2000 // len(table))
        ]
        starts = range(0, len(table), batch_size)
        return np.mean([len(set(e[at : at + batch_size])) for e in epochs for at in starts])

    assert distinct(tile_blocks(table, DEFAULT_BLOCK_TILES)) >= 0.9 * distinct(None)


def test_ranks_share_one_process_s_batches_and_few_blocks():
    flooded, blocks = np.zeros(9600, bool), in_blocks(9600, 8)
    alone = Order(flooded, True, True, blocks=blocks, batch_size=24).of_epoch(0, 0)
    shares = [Order(flooded, True, True, rank, 3, 1, blocks, 8).of_epoch(0, 0) for rank in range(3)]
    np.testing.assert_array_equal(np.stack(shares, axis=1).ravel(), alone)
    assert sum(len(set(blocks[share])) for share in shares) <= 1200 + 24


@pytest.mark.parametrize("factor", [1, 3])
def test_few_blocks_are_open_at_once(factor):
    flooded = np.arange(40_000) % 7 == 0
    _, blocks = Order(flooded, True, True, 0, 2, factor, in_blocks(40_000, 8)).with_blocks(0, 0)
    spans = pd.Series(np.arange(len(blocks))).groupby(blocks).agg(["min", "max"]).to_numpy()
    for position in range(0, len(blocks), 500):
        assert ((spans[:, 0] <= position) & (position <= spans[:, 1])).sum() <= 16 * (4 + 1)


def test_a_state_without_blocks_resumes_in_a_full_permutation(store):
    full = small(store, block_tiles=1)
    # The order of format 1.
    keys = np.random.PCG64([0, 0]).random_raw(12)
    assert np.concatenate(indexes(full)).tolist() == full.tiles.index[np.argsort(keys)].tolist()
    state, resumed = full.state_dict() | {"position": 2}, small(store)
    del state["block_tiles"]
    resumed.load_state_dict(state)
    assert indexes(resumed) == indexes(full)[2:]


def test_order_depends_on_seed_and_epoch_alone(store):
    loader = small(store, batch_size=5)
    first = indexes(loader)
    assert sorted(np.concatenate(first)) == store.select(0, "train").index.tolist()
    assert all(store.tiles.roi[batch].nunique() > 1 for batch in first[:2])
    assert indexes(loader) == first == indexes(small(store, batch_size=5, prefetch=1))
    assert indexes(small(store, batch_size=5, seed=1)) != first
    loader.set_epoch(1)
    assert indexes(loader) != first
    assert indexes(small(store, split="val", batch_size=9)) == [
        store.select(0, "val").index.tolist()
    ]


@pytest.mark.parametrize("stop", [0, 1, 4, 6])
def test_resuming_gives_exactly_the_remaining_batches(store, stop):
    loader = small(store, seed=7)
    loader.set_epoch(2)
    batches = iter(loader)
    seen = indexes(next(batches) for _ in range(stop))
    resumed = small(store)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    resumed.set_epoch(2)
    rest = indexes(batches)
    assert indexes(resumed) == rest
    assert indexes(resumed) == seen + rest


def test_a_state_from_another_loader_is_refused(store):
    with pytest.raises(InputError, match="other tiles"):
        small(store, fold=1).load_state_dict(small(store).state_dict())
    with pytest.raises(InputError, match="other batch_size"):
        small(store, batch_size=3).load_state_dict(small(store).state_dict())


RANK = """
import json, sys, gffzarr, torch, torch.distributed as group
store, rendezvous, rank = sys.argv[1:]
group.init_process_group("gloo", f"file://{rendezvous}", rank=int(rank), world_size=3)
store, seen = gffzarr.open(store), {"train": [], "test": []}
ten, two = store.select(0, "train")[:10], store.select(0, "test")[:2]
for batch in gffzarr.loader(store, batch_size=3, inputs=["hand"], tiles=ten):
    group.all_reduce(torch.ones(1))
    seen["train"] += batch["index"].tolist()
for batch in gffzarr.loader(store, split="test", inputs=["hand"], tiles=two):
    seen["test"] += batch["index"].tolist()
group.barrier()
group.destroy_process_group()
print(json.dumps(seen))
"""


def test_real_ranks(store, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    command = [sys.executable, "-c", RANK, store.storage.root, tmp_path / "rendezvous"]
    ranks = [subprocess.Popen([*command, str(n)], stdout=subprocess.PIPE) for n in range(3)]
    try:
        seen = [json.loads(rank.communicate(timeout=200)[0]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [len(rank["train"]) for rank in seen] == [3, 3, 3]
    assert len({tile for rank in seen for tile in rank["train"]}) == 9
    assert [rank["test"] for rank in seen] == [[n] for n in store.select(0, "test").index[:2]] + [
        []
    ]
