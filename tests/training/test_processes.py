"""Training in real processes: killed, and under torchrun."""

import json
import signal
import subprocess
import sys

import pytest
import torch

import gffzarr
from gffzarr.store import Snapshot
from gffzarr.training import Run, train
from tests.support.runs import papers_loss
from tests.support.servers import free_port

KILLED = """
import json, os, signal, sys, gffzarr
from gffzarr.training.stepping import Stepper
step, steps = Stepper.train, iter(range(5))
def train_until_killed(*arguments):
    if next(steps, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return step(*arguments)
Stepper.train = train_until_killed
gffzarr.train(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), checkpoint_steps=2)
"""

# Dropping a tile leaves an odd number to validate on. The first exit handler runs last.
SHARED = """
import atexit, json, pathlib, sys
tasks = pathlib.Path("/proc/self/task")
atexit.register(lambda: print("threads", [name.read_text() for name in tasks.glob("*/comm")]))
import gffzarr
from gffzarr.store import Snapshot
store = Snapshot.open(sys.argv[1])
store.tiles = store.tiles.iloc[:-1]
for name, settings in json.loads(sys.argv[2]).items():
    gffzarr.train(store, name, settings)
"""


def test_a_killed_run_resumes_within_an_epoch_to_the_same_weights(store, tiny, tmp_path):
    settings = tiny | {"augment": ["noise", "blur", "flip"]}
    arguments = [store.storage.url, tmp_path / "killed", json.dumps(settings)]
    killed = subprocess.run([sys.executable, "-c", KILLED, *arguments], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr.decode()
    state = Run.open(tmp_path / "killed").resume_state()
    assert (len(state["history"]), state["step"]) == (1, 2)
    runs = [train(store, tmp_path / name, settings) for name in ("killed", "unbroken")]
    torch.testing.assert_close(*(run.resume_state()["weights"] for run in runs), rtol=0, atol=0)
    assert runs[0].history["train_loss"].equals(runs[1].history["train_loss"])


def test_two_processes_share_batches_and_validate_on_every_tile_once(store, tiny, tmp_path):
    store = Snapshot(store.storage)
    fold = int(store.tiles["partition"].iloc[-1] - 1) % 5
    linear = {"model": "logistic", "batch_size": 4, "epochs": 2, "device": "cpu", "fold": fold}
    recipe = linear | {"loss": "focal+dice", "optimizer": "sgd", "scheduler": "cosine"}
    recipe |= {
        "batch_size": 2,
        "accumulate": 2,
        "clip_norm": 0.1,
        "init_from": str(tmp_path / "linear"),
    }
    settings = {
        "linear": linear,
        "recipe": recipe,
        "utae": tiny | {"fold": fold, "batch_size": 2, "epochs": 1},
    }
    (tmp_path / "script.py").write_text(SHARED)
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launch += [f"--master-port={free_port()}", "script.py", store.storage.url, json.dumps(settings)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
        result = subprocess.run([sys.executable, *launch], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    assert b"FutureWarning" not in result.stderr
    # A Gloo thread that is still there when Python ends can abort the process.
    assert result.stdout.count(b"threads") == 2
    assert b"gloo" not in result.stdout

    store.tiles = store.tiles.iloc[:-1]
    for name in ("linear", "recipe"):
        alone = train(store, tmp_path / f"{name}-alone", settings[name])
        shared = Run.open(tmp_path / name)
        torch.testing.assert_close(shared.model().state_dict(), alone.model().state_dict())
        for score in ("train_loss", "val_loss", "val_f1"):
            expected = pytest.approx(alone.history[score].tolist(), 1e-5)
            assert shared.history[score].tolist() == expected

    run = Run.open(tmp_path / "utae")
    model = run.model().requires_grad_(False)
    (batch,) = gffzarr.loader(store, fold, "val", spec=model.spec)
    loss = papers_loss(model(batch), batch["floodmap"])
    assert len(batch["index"]) == 3
    assert run.history.at[1, "val_loss"] == pytest.approx(loss, rel=1e-5)
