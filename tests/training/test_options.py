import sys
import time

import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gffzarr
from benchmarks.plain import invent_batch
from gffzarr import models
from gffzarr.errors import InputError
from gffzarr.schema import SampleSpec
from gffzarr.training import Run, Settings, train
from gffzarr.training.augment import augmented
from gffzarr.training.monitor import Meter
from gffzarr.training.stepping import should_compile
from tests.support.runs import papers_loss

QUICK = {"model": "logistic", "inputs": ["hand"], "epochs": 1, "batch_size": 4, "device": "cpu"}
OWN_MODEL = """
import torch

class Smooth(torch.nn.Conv2d):
    def forward(self, batch):
        assert "floodmap" not in batch and batch["hand"].isfinite().all()
        return super().forward(batch["hand"])

def build(spec, kernel=1):
    return Smooth(1, 2, kernel, padding="same")
"""


@pytest.fixture
def own_model(tmp_path, monkeypatch):
    (tmp_path / "own_model.py").write_text(OWN_MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield "own_model:build"
    sys.modules.pop("own_model", None)


def test_a_runs_import_path_is_imported_only_when_named_again(store, own_model):
    train(store, "run", QUICK, model=own_model, sizes={"kernel": 3})
    del sys.modules["own_model"]
    run = Run.open("run")
    with pytest.raises(InputError, match="trust='own_model:build'"):
        run.model()
    with pytest.raises(InputError, match="holds own_model:build"):
        run.model(trust="other:build")
    with pytest.raises(InputError, match="other settings"):
        train(store, "run", QUICK)
    assert "own_model" not in sys.modules
    assert run.model(trust=own_model).module.kernel_size == (3, 3)


@pytest.mark.parametrize(
    ("path", "sizes", "message"),
    [
        ("absent:build", {}, "Cannot import"),
        ("own_model:biuld", {}, "no attribute 'biuld'"),
        ("own_model:build", {"kernal": 3}, "kernal"),
        ("own_model.build", {}, "Unknown model"),
        ("builtins:repr", {}, "must give an nn.Module"),
    ],
)
def test_bad_import_paths_are_refused(own_model, path, sizes, message):
    with pytest.raises(InputError, match=message):
        models.build(path, **sizes)


def test_a_run_in_a_bucket_has_tensorboard_logs_and_channel_weights(store, s3, tmp_path):
    for epochs in (1, 2):
        options = {"epochs": epochs, "checkpoint_steps": 2, "storage_options": s3.options}
        run = train(store, f"{s3.url}/run", QUICK, **options)
    s3.fs.get(f"{s3.name}/run", str(tmp_path / "run"), recursive=True)
    log = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    assert [event.step for event in log.Scalars("train/loss")] == [2, 3, 5, 6]
    losses = [event.value for event in log.Scalars("epoch/val_loss")]
    assert losses == pytest.approx(run.history["val_loss"].tolist())
    weights = pd.read_csv(tmp_path / "run" / "channel_weights.csv", index_col="band")["weight"]
    assert weights.to_dict() == pytest.approx(run.model().channel_weights())


def test_validation_can_stop_early_as_the_authors_does(store, tmp_path):
    run = train(store, tmp_path, QUICK, batch_size=3, validation_batches=1)
    batch = next(iter(gffzarr.loader(store, split="val", batch_size=3, inputs=["hand"])))
    loss = papers_loss(run.model()(batch), batch["floodmap"])
    assert run.history.at[1, "val_loss"] == pytest.approx(loss, rel=1e-5)


def test_augmenting_keeps_gaps_and_flips_labels_with_inputs():
    spec = SampleSpec(("hand", "era5"), days=2, window_cells=4)
    batch = invent_batch(spec, 2, "cpu")
    batch["hand"][batch["floodmap"][:, None] == 0] = torch.nan
    torch.manual_seed(0)
    results = [augmented(batch, ["noise", "blur", "flip"], spec) for _ in range(30)]
    assert all(torch.equal(r["hand"][:, 0].isnan(), r["floodmap"] == 0) for r in results)
    unflipped = [r for r in results if torch.equal(r["floodmap"], batch["floodmap"])]
    changes = [float((r["era5"] - batch["era5"]).abs().max()) for r in unflipped]
    assert 20 < len(unflipped) < 30 and 0 < min(changes) < 0.02 < 1 < max(changes)


def test_the_meter_gives_the_share_of_time_spent_waiting(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def slow():
        for _ in range(5):
            clock[0] += 1
            yield {"index": range(8)}

    meter = Meter(torch.device("cpu"), ranks=2)
    for _ in meter.watch(slow()):
        clock[0] += 3
    assert meter.rates() == {"samples_per_second": 4, "data_wait": 0.25}


def test_only_long_runs_of_the_networks_on_a_gpu_compile_unasked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))

    def compiles(device="cuda", steps=10_000, **settings):
        return should_compile(Settings.load(settings), torch.device(device), steps)

    assert compiles() and compiles("cpu", 1, compile=True)
    assert not (compiles("cpu") or compiles(steps=100) or compiles(compile=False))
    assert not (compiles(model="logistic") or compiles(model="own:build"))
