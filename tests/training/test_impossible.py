"""A store that was written before ingest masked impossible values can hold them."""

import pytest

from gffzarr.errors import InputError
from gffzarr.store import Snapshot
from gffzarr.stream import Loader
from gffzarr.training import train


@pytest.mark.parametrize(("split", "value"), [("train", -3.4e38), ("val", -9999.0)])
def test_an_impossible_pixel_is_blamed_on_its_input(
    store, tiny, tmp_path, monkeypatch, split, value
):
    tile, batches = store.select(0, split).iloc[0], Loader.__iter__

    def spoilt(loader):
        for batch in batches(loader):
            batch["hand"][batch["index"] == tile.name, 0, 0, 0] = value
            yield batch

    monkeypatch.setattr(Loader, "__iter__", spoilt)
    with pytest.raises(InputError, match=f"hand holds physically impossible.* in {tile['roi']}\\."):
        train(store, tmp_path, tiny)
    assert not (tmp_path / "model.pt").exists()


def test_ruined_statistics_are_refused_before_anything_is_written(
    store, tiny, tmp_path, monkeypatch
):
    store, roi = Snapshot(store.storage), store.split_rois(0, "train")[1]
    rows = store._table("statistics")
    rows.loc[(rows["roi"] == roi) & (rows["layer"] == "dem_context"), "variance"] = 1e70
    table = store._table
    monkeypatch.setattr(store, "_table", lambda name: rows if name == "statistics" else table(name))
    with pytest.raises(InputError, match=f"dem_context holds physically impossible.* in {roi}\\."):
        train(store, tmp_path / "run", tiny)
    assert not (tmp_path / "run").exists()
