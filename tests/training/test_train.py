import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import gffzarr
from gffzarr.cli import app
from gffzarr.errors import GffError, InputError, StoreError
from gffzarr.prediction import predict
from gffzarr.store import Snapshot
from gffzarr.training import Run, train
from gffzarr.training.loop import Trainer
from tests.support.runs import papers_loss

QUICK = {"model": "logistic", "inputs": ["hand"], "epochs": 1, "device": "cpu"}


def saved(run, name):
    return torch.load(Path(run.storage.path(name)), weights_only=True)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.storage.url, tmp_path / "copy")


def test_a_run_records_what_it_was_trained_with(store, run):
    record = Run.open(run.storage.url).record
    rois = sorted(store.split_rois(0, "train"))
    assert (record["format"], record["version"]) == ("gffzarr-run", 1)
    assert (record["store"], record["data"]["train"]["rois"]) == (store.identity, rois)
    assert record["backscatter"] == ["sigma0_lee_sigma"]
    expected = store.statistics(rois=rois).loc[("s1", "VH"), ["mean", "std"]].to_dict()
    assert record["normalisation"]["s1"]["VH"] == pytest.approx(expected)
    assert run.model().normalise.describe() == record["normalisation"]
    assert run.model().spec.issue_days_before == 1
    assert run.history["learning_rate"].tolist() == pytest.approx([1e-3, 8e-4])


def test_the_kept_model_has_the_recorded_loss_on_the_whole_validation_split(store, run):
    model = run.model().requires_grad_(False)
    (batch,) = gffzarr.loader(store, split="val", spec=model.spec)
    loss = papers_loss(model(batch), batch["floodmap"])
    assert loss == pytest.approx(run.history["val_loss"].min(), rel=1e-4)


@pytest.mark.parametrize(("keep", "epoch"), [("best", 2), ("f1", 1), ("last", 3)])
def test_the_best_or_last_epoch_is_kept(store, tmp_path, monkeypatch, keep, epoch):
    rows = iter([(0.5, 0.8), (0.3, 0.7), (0.4, 0.8)])
    monkeypatch.setattr(
        Trainer, "_validate", lambda *_: dict(zip(("val_loss", "val_f1"), next(rows), strict=True))
    )
    run = train(store, tmp_path, QUICK, epochs=3, keep=keep)
    kept, last = saved(run, "model.pt"), saved(run, "resume.pt")
    same = torch.equal(kept["weights"]["linear.weight"], last["weights"]["linear.weight"])
    assert (kept["epoch"], same) == (epoch, keep == "last")
    assert run.history["train_loss"].is_monotonic_decreasing


def test_a_run_interrupted_within_and_between_epochs_ends_the_same(
    store, run, tiny, tmp_path, monkeypatch
):
    save, steps = Trainer._save, []

    def save_and_stop(trainer):
        save(trainer)
        steps.append(trainer.step)
        if trainer.step in (0, 2):
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "_save", save_and_stop)
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            train(store, tmp_path, tiny, checkpoint_steps=2)
    resumed = train(store, tmp_path, tiny)
    assert steps.count(2) == 2
    for name in ("model.pt", "resume.pt"):
        weights = [saved(each, name)["weights"] for each in (resumed, run)]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    losses = ["train_loss", "val_loss"]
    assert resumed.history[losses].equals(run.history[losses])


def test_a_finished_run_is_left_alone_unless_given_more_epochs(store, tiny, copy):
    before, random = files(copy), torch.get_rng_state()
    train(store, copy, tiny)
    assert files(copy) == before and torch.equal(random, torch.get_rng_state())
    assert train(store, copy, tiny, epochs=3).history.index.tolist() == [1, 2, 3]


def test_other_settings_or_data_never_overwrite_a_run(store, tiny, copy):
    before, other = files(copy), Snapshot(store.storage)
    other.tiles["n_flooded"] += 1
    with pytest.raises(InputError, match="seed 0, not 1"):
        train(store, copy, tiny, seed=1)
    with pytest.raises(InputError, match="other data"):
        train(other, copy, tiny)
    assert files(copy) == before


def test_a_foreign_folder_is_left_alone(store, tmp_path):
    (tmp_path / "model.pt").write_text("mine")
    with pytest.raises(StoreError, match="not empty"):
        train(store, tmp_path, QUICK)
    assert files(tmp_path) == {tmp_path / "model.pt": b"mine"}


def test_a_diverged_run_says_so_and_can_start_afresh(store, tmp_path):
    with pytest.raises(GffError, match="diverged"):
        train(store, tmp_path, QUICK, class_weights=(1e38, 1e38))
    assert len(train(store, tmp_path, QUICK).history) == 1


def test_a_newer_run_is_refused_by_name(copy):
    record = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(record | {"version": 99}))
    with pytest.raises(StoreError, match="version 99"):
        Run.open(copy)


def test_loading_runs_no_code_and_notices_damage(copy, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (copy / "resume.pt").write_bytes((copy / "resume.pt").read_bytes()[:1000])
    torch.save({"weights": Touch()}, copy / "model.pt")
    with pytest.raises(StoreError, match=r"model\.pt is damaged"):
        Run.open(copy).model()
    with pytest.raises(StoreError, match=r"resume\.pt is damaged"):
        Run.open(copy).resume_state()
    assert not (tmp_path / "ran").exists()


def test_an_incomplete_roi_is_refused_or_left_out_of_data_and_normalisation(store, tmp_path):
    store = Snapshot(store.storage)
    roi, *rest = store.split_rois(0, "train")
    store.roi_table.loc[roi, "layers"] = "floodmap"
    with pytest.raises(StoreError, match=roi):
        train(store, tmp_path, QUICK)
    record = train(store, tmp_path, QUICK, skip_incomplete=True).record
    assert record["data"]["train"]["skipped"] == [roi]
    mean = store.statistics(rois=rest).at[("hand", "hand"), "mean"]
    assert record["normalisation"]["hand"]["hand"]["mean"] == pytest.approx(mean)


def test_training_on_one_label_source(store, tmp_path):
    store = Snapshot(store.storage)
    roi = store.split_rois(0, "train")[0]
    store.roi_table.loc[roi, "label_source"] = "survey"
    data = train(store, tmp_path, QUICK, label_sources=["survey"]).record["data"]
    assert data["train"]["rois"] == [roi] and not data["val"]["partial"]


def test_backscatter_conventions_are_never_mixed(store, run, tiny, tmp_path):
    store = Snapshot(store.storage)
    trained, tested = (store.split_rois(0, split)[0] for split in ("train", "test"))
    store.roi_table.loc[[trained, tested], "backscatter"] = "gamma0"
    with pytest.raises(InputError, match=f"gamma0: {trained}"):
        train(store, tmp_path, tiny)
    with pytest.raises(InputError, match=f"{tested} hold gamma0"):
        predict(run, store, tmp_path)


def test_training_and_predicting_import_no_gdal(store, tmp_path):
    script = f"""
import sys, gffzarr
run = gffzarr.train({store.storage.url!r}, "run", {QUICK!r})
gffzarr.predict(run, {store.storage.url!r}, "out")
print(set(sys.modules) & {{"rasterio", "pyogrio", "rioxarray", "geopandas", "zarr", "dask"}})
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert result.stdout.strip() == b"set()", result.stderr.decode()


def test_the_commands_train_predict_and_score_in_a_bucket(store, s3):
    def command(*arguments):
        options = [
            f"--storage-option={key}={json.dumps(value).strip(chr(34))}"
            for key, value in s3.options.items()
        ]
        return CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False).stdout

    source, run, out = store.storage.url, f"{s3.url}/run", f"{s3.url}/out"
    settings = ["--model=logistic", "--fold=3", "--epochs=1", "--set=bands.s1=[VV]"]
    for _ in range(2):
        assert "Kept epoch 1" in command("train", source, run, *settings)
    assert Run.open(run, s3.options).model().spec.bands == {"s1": ("VV",)}
    for extra in ([], ["--overwrite"]):
        assert "Predicted" in command("predict", run, source, out, *extra)
    scored = json.loads(command("evaluate", source, out, "--json"))["scored"]
    assert (scored["fold"], scored["rois"]) == (3, sorted(store.split_rois(3, "test")))


def test_a_run_cannot_claim_fewer_epochs_than_its_weights_have_had(store, tiny, copy):
    before = files(copy)
    with pytest.raises(InputError, match="finished 2 epochs"):
        train(store, copy, tiny, epochs=1)
    assert files(copy) == before
