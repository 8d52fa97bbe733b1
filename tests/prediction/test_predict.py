import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray  # noqa: F401
import torch
import xarray as xr

import gffzarr
from gffzarr.errors import GffError, InputError, StoreError
from gffzarr.grid import Window
from gffzarr.io.storage import Storage
from gffzarr.prediction import TilePrediction, outputs, predict, predicting
from gffzarr.schema import SampleSpec
from gffzarr.scoring import evaluate
from gffzarr.store import Snapshot
from gffzarr.training import train
from gffzarr.training.runtime import Runtime

HAND = SampleSpec(("hand",))


def low_ground(batch):
    hand = batch["hand"].nan_to_num(9.0)
    return torch.cat([hand, torch.full_like(hand, 2.0)], dim=1)


def read_water(out, roi):
    return xr.open_zarr(out / "rois" / f"{roi}.zarr", group="fine", chunks=None)["water"]


def test_predictions_land_on_their_own_pixels(world, store, tmp_path):
    covered = predict(low_ground, store, tmp_path, spec=HAND, batch_size=3)
    assert covered["rois"] == sorted(store.split_rois(0, "test"))
    for roi in covered["rois"]:
        water = read_water(tmp_path, roi)
        with rasterio.open(world / "rois" / f"{roi}-hand.tif") as file:
            assert water.rio.crs == file.crs and water.rio.transform().almost_equals(file.transform)
            low = file.read(1) < 2
        expected = np.full(low.shape, 255, np.uint8)
        for row, col in store.tiles.query("roi == @roi")[["row", "col"]].to_numpy():
            window = np.s_[row : row + 224, col : col + 224]
            expected[window] = low[window]
        np.testing.assert_array_equal(water, expected, strict=True)


def test_a_tile_across_four_shards_is_written_whole(store, tmp_path):
    roi = store.reader(store.roi_table.index[0]).roi
    roi = replace(roi, grid=replace(roi.grid, height=2000, width=2000))
    classes = np.random.default_rng(0).integers(2, size=(1, 224, 224), dtype=np.uint8)
    tiles = pd.DataFrame({"row": [1700], "col": [1650]})
    predicted = TilePrediction(roi.id, Window(1700, 1650), classes - 0.5, [])
    outputs.write_cube(Storage(tmp_path), roi, tiles, [predicted], [])
    water = read_water(tmp_path, roi.id).to_numpy()
    np.testing.assert_array_equal(water[1700:1924, 1650:1874], classes[0])
    assert (water != 255).sum() == 224**2


def test_a_run_predicts_from_the_samples_it_was_trained_on(store, run, tmp_path):
    covered = predict(run.storage.url, store, tmp_path, batch_size=2, device="cpu")
    model = run.model()
    batch = next(iter(gffzarr.loader(store, split="test", spec=model.spec, batch_size=2)))
    tile = store.tiles.iloc[int(batch["index"][0])]
    water = read_water(tmp_path, tile.roi)[tile.row : tile.row + 224, tile.col : tile.col + 224]
    np.testing.assert_array_equal(water, model(batch)[0].argmax(dim=0))
    assert covered["sample"]["issue_days_before"] == 1
    assert evaluate(store, tmp_path)["scored"]["tiles"] == covered["tiles"]


def test_no_model_is_shown_the_answers(store, tmp_path, monkeypatch):
    seen, logits = set(), Runtime.logits

    def spy(runtime, model, *rest):
        return logits(runtime, lambda inputs: seen.update(inputs) or model(inputs), *rest)

    monkeypatch.setattr(Runtime, "logits", spy)
    inputs = ("hand", "floodmap", "worldcover")
    train(store, tmp_path / "run", model="logistic", inputs=inputs, epochs=1)
    predict(low_ground, store, tmp_path / "out", spec=SampleSpec(inputs))
    assert seen == {"hand", "lead_days", "index"}


def test_a_module_predicts_in_evaluation_mode_and_is_given_back_as_it_was(store, tmp_path):
    model, modes = gffzarr.models.build("logistic"), set()
    model.normalise.eval()
    model.register_forward_pre_hook(lambda module, _: modes.add(module.training))
    predict(model, store, tmp_path)
    assert modes == {False} and model.training and not model.normalise.training
    assert evaluate(store, tmp_path)["overall"]["precision"] is None, "a tie is background"


def test_an_interrupted_prediction_is_not_scored_and_resumes(store, run, tmp_path, monkeypatch):
    write, written = outputs.write_cube, []

    def stop_after_the_first(storage, roi, *rest):
        write(storage, roi, *rest)
        written.append(roi.id)
        if len(written) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(outputs, "write_cube", stop_after_the_first)
    with pytest.raises(KeyboardInterrupt):
        predict(run, store, tmp_path, split="all")
    with pytest.raises(InputError, match="unfinished"):
        evaluate(store, tmp_path)
    for _ in range(2):
        predict(run, store, tmp_path, split="all")
    assert written == store.roi_table.index.tolist()
    assert evaluate(store, tmp_path, split="all")["scored"]["tiles"] == len(store.tiles)


def test_other_predictions_are_replaced_only_when_asked(store, tmp_path):
    predict(low_ground, store, tmp_path, spec=HAND)
    before = evaluate(store, tmp_path)["overall"]["counts"]
    with pytest.raises(InputError, match="overwrite=True"):
        predict(low_ground, store, tmp_path, spec=HAND)
    predict(lambda batch: -low_ground(batch), store, tmp_path, spec=HAND, overwrite=True)
    assert evaluate(store, tmp_path)["overall"]["counts"] != before


def test_a_foreign_folder_is_never_overwritten(store, tmp_path):
    (tmp_path / "rois").mkdir()
    (tmp_path / "rois" / "mine").touch()
    with pytest.raises(StoreError, match="not empty"):
        predict(low_ground, store, tmp_path, spec=HAND, overwrite=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["rois", "mine"]


def test_a_skipped_roi_is_named_through_to_the_score(store, tmp_path):
    store = Snapshot(store.storage)
    roi = store.roi_table.index[0]
    store.roi_table.loc[roi, "layers"] = "floodmap,worldcover"
    with pytest.raises(StoreError, match=roi):
        predict(low_ground, store, tmp_path, split="all", spec=HAND)
    covered = predict(low_ground, store, tmp_path, split="all", spec=HAND, skip_incomplete=True)
    with pytest.raises(InputError, match=roi):
        evaluate(store, tmp_path, split="all")
    scored = evaluate(store, tmp_path, split="all", skip_incomplete=True)["scored"]
    assert covered["skipped"] == scored["skipped"] == [roi]


def test_testing_on_rois_that_the_run_saw_is_pointed_out(store, run, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(predicting._log, "warning", lambda text, *a: warnings.append(text % a))
    predict(run, store, tmp_path, fold=2)
    (roi,) = store.split_rois(2, "test")
    assert roi in warnings[0]
    report = evaluate(store, tmp_path)
    assert report["scored"]["seen"] == [roi] and "NOT HELD OUT" in str(report)


def test_cogs_hold_the_cubes_values_and_can_be_added_later(store, run, tmp_path):
    predict(run, store, tmp_path)
    (roi,) = predict(run, store, tmp_path, cog=True)["rois"]
    cube = xr.open_zarr(tmp_path / "rois" / f"{roi}.zarr", group="fine", chunks=None)
    for name, suffix in (("water", ""), ("probability", "-probability")):
        with rasterio.open(tmp_path / "cog" / f"{roi}{suffix}.tif") as file:
            assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
            assert file.transform.almost_equals(cube.rio.transform(), 1e-9)
            np.testing.assert_array_equal(file.read(1), cube[name], strict=True)
    assert evaluate(store, tmp_path / "cog") == evaluate(store, tmp_path)


def test_replacing_predictions_removes_stale_files_and_no_others(store, run, tmp_path):
    predict(run, store, tmp_path, cog=True)
    (tmp_path / "cog" / "mine.qgz").touch()
    with pytest.raises(InputError, match="overwrite=True"):
        predict(run, store, tmp_path, overlap=True)
    (roi,) = predict(run, store, tmp_path, split="val", overwrite=True)["rois"]
    assert [path.name for path in (tmp_path / "cog").iterdir()] == ["mine.qgz"]
    assert [path.name for path in tmp_path.glob("rois/*.zarr")] == [f"{roi}.zarr"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda batch: batch["hand"].expand(-1, 4, -1, -1), r"shape \(.*2, 224, 224\)"),
        (lambda batch: low_ground(batch) * torch.nan, "NaN for ROI"),
        ("no-such-run", "no run at"),
    ],
)
def test_bad_models_are_refused(store, tmp_path, model, message):
    with pytest.raises(GffError, match=message):
        predict(model, store, tmp_path, spec=HAND)


def test_a_deleted_cube_is_predicted_again(store, run, tmp_path):
    (roi,) = predict(run, store, tmp_path)["rois"]
    water, report = read_water(tmp_path, roi).load(), evaluate(store, tmp_path)
    shutil.rmtree(tmp_path / "rois" / f"{roi}.zarr")
    predict(run, store, tmp_path)
    assert read_water(tmp_path, roi).equals(water) and evaluate(store, tmp_path) == report


def test_a_bucket_prefix_is_never_read_as_a_pattern(store, s3):
    options = {"spec": HAND, "storage_options": s3.options}
    for name in ("p1", "p[1]"):
        (roi,) = predict(low_ground, store, f"{s3.url}/{name}", **options)["rois"]
    neighbours = s3.fs.find(f"{s3.name}/p1")
    predict(low_ground, store, f"{s3.url}/p[1]", split="val", overwrite=True, **options)
    assert s3.fs.find(f"{s3.name}/p1") == neighbours
    assert not any(roi in key for key in s3.fs.find(f"{s3.name}/p[1]"))
