"""A run's folder, between writers and between people."""

import shutil

import pytest

import gffzarr
from gffzarr.errors import StoreError
from gffzarr.prediction import members, predict
from gffzarr.training import Run, train

LOGISTIC = {"model": "logistic", "inputs": ["hand"], "epochs": 1}


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_second_trainer_is_refused_before_the_first_has_saved(
    store, tmp_path, request, monkeypatch, place
):
    bucket = request.getfixturevalue("s3") if place == "s3" else None
    url, options = (bucket.url, bucket.options) if bucket else (tmp_path, None)
    save_model, refusals = Run.save_model, []

    def start_another(*arguments):
        with pytest.raises(StoreError, match="being written") as refusal:
            train(store, url, LOGISTIC, fold=1, storage_options=options)
        refusals.append(refusal)
        save_model(*arguments)

    monkeypatch.setattr(Run, "save_model", start_another)
    train(store, url, LOGISTIC, storage_options=options)
    run = Run.open(url, options)
    assert refusals and run.settings.fold == 0 and run.record["gffzarr"] == gffzarr.__version__


def test_a_run_without_its_history_gives_no_warning_and_is_never_trained_over(
    store, run, tmp_path, monkeypatch
):
    warnings = []
    monkeypatch.setattr(members._log, "warning", lambda text, *a: warnings.append(text % a))
    copy = shutil.copytree(run.storage.root, tmp_path / "run")
    run.history[:1].to_csv(copy / "history.csv")
    predict(copy, store, tmp_path / "out")
    assert warnings == ["The run has finished only 1 of its 2 epochs."]
    for name in ("history.csv", "resume.pt"):
        (copy / name).unlink()
    predict(copy, store, tmp_path / "out")
    assert len(warnings) == 1
    with pytest.raises(StoreError, match=r"no resume\.pt"):
        train(store, copy, run.settings)
