import pytest
import torch
from typer.testing import CliRunner

import gffzarr
from gffzarr.cli import app
from gffzarr.errors import Damaged, InputError, StoreError
from gffzarr.store import copying
from tests.support import releases
from tests.support.web import web_site


def cubes(folder):
    return {key: data for key, data in releases.snapshot(folder).items() if key.startswith("rois/")}


def test_a_whole_copy_through_the_web_and_a_bucket_is_the_same_store(store, s3, tmp_path):
    with web_site() as site:
        site.files, site.index = releases.snapshot(store.storage.root), False
        gffzarr.copy(site.url, f"{s3.url}/gff", storage_options=s3.options)
    result = CliRunner().invoke(app, ["copy", f"{s3.url}/gff", str(tmp_path), *s3.arguments])
    assert result.exit_code == 0, result.exception
    assert releases.published(tmp_path) == releases.published(store.storage.root)


def test_some_rois_and_layers_are_a_store_to_which_a_rerun_adds(store, tmp_path):
    first, second = store.split_rois(0, "train")[:2]
    assert gffzarr.copy(store, tmp_path, rois=first, layers=["hand", "era5"]) == [first]
    part = gffzarr.open(tmp_path)
    assert part.roi_table["layers"].tolist() == ["hand,floodmap,era5"] and gffzarr.verify(part).ok
    assert set(part.cube(first).children) == {"fine", "era5"}
    assert part.partitions.equals(store.partitions) and second in part.absent(0, "train")
    options = {"inputs": ["hand", "era5"], "split": "all"}
    ours, theirs = (
        next(iter(gffzarr.loader(one, tiles=one.tiles[one.tiles.roi == first], **options)))
        for one in (part, store)
    )
    del ours["index"], theirs["index"]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    gffzarr.copy(store, tmp_path)
    assert gffzarr.open(tmp_path).identity == store.identity
    assert cubes(tmp_path) == cubes(store.storage.root)


def test_a_score_on_a_copy_is_partial(store, tmp_path):
    gffzarr.copy(store, tmp_path / "copy", rois=store.roi_table.index[:2])

    def dry(batch):
        return torch.zeros(len(batch["index"]), 2, 224, 224)

    gffzarr.predict(dry, tmp_path / "copy", tmp_path / "out", split="all")
    report = gffzarr.evaluate(
        tmp_path / "copy", tmp_path / "out", split="all", skip_incomplete=True
    )
    assert report["scored"]["partial"]


def test_a_box_chooses_the_rois_with_a_tile_in_it(store, tmp_path):
    tile = store.tiles.iloc[5]
    bbox = tile.lon - 1e-3, tile.lat - 1e-3, tile.lon + 1e-3, tile.lat + 1e-3
    assert gffzarr.copy(store, tmp_path, bbox=bbox, layers=[]) == [tile.roi]


def test_a_stopped_copy_resumes_without_copying_again(store, tmp_path, monkeypatch):
    monkeypatch.setattr(copying, "_publish", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        gffzarr.copy(store, tmp_path)
    assert gffzarr.open(tmp_path).roi_table.empty
    monkeypatch.undo()
    harmed = next(tmp_path.glob("rois/*/fine/s1/c/0/0/0"))
    harmed.write_bytes(harmed.read_bytes()[::-1])
    copied, real = [], copying._copy_objects
    monkeypatch.setattr(copying, "_copy_objects", lambda *a: (copied.extend(a[2]), real(*a)))
    gffzarr.copy(store, tmp_path)
    assert copied == [harmed.relative_to(tmp_path).as_posix()] and gffzarr.verify(tmp_path).ok


def test_damage_is_not_copied(store_copy, tmp_path):
    harmed = next(store_copy.glob("rois/*/fine/s1/c/0/0/0"))
    harmed.write_bytes(harmed.read_bytes()[::-1])
    with pytest.raises(Damaged, match="s1"):
        gffzarr.copy(store_copy, tmp_path / "out")


def test_another_version_of_an_roi_is_never_mixed_in(store, release, tmp_path):
    roi, other = store.roi_table.index[0], tmp_path / "other"
    releases.edit_raster(releases.file_of(release, roi, "hand"), lambda values, _: values + 1)
    gffzarr.ingest.ingest(release, other, rois=[roi], layers=["hand"], progress=False)
    before = cubes(other)
    with pytest.raises(StoreError, match="another version"):
        gffzarr.copy(store, other, rois=[roi])
    assert cubes(other) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rois": ["nowhere"]}, "Unknown ROI"),
        ({"layers": ["radar"]}, "Unknown layer"),
        ({"bbox": (0, 80, 1, 81)}, "No ROI"),
        ({"bbox": (0, 5, 1)}, "bbox is"),
        ({"bbox": (0, 5, 1, 4)}, "bbox is"),
    ],
)
def test_a_wrong_choice_writes_nothing(store, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        gffzarr.copy(store, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_store_is_not_copied_into_itself(store):
    with pytest.raises(InputError, match="inside"):
        gffzarr.copy(store, store.storage.path("copy"))
