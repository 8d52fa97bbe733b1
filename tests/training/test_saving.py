import sys
import threading

import pytest
import torch
from torch import nn

import gffzarr
from gffzarr.errors import GffError, InputError, StoreError
from gffzarr.io import Storage
from gffzarr.models import Normalise
from gffzarr.prediction import predict
from gffzarr.schema import SampleSpec
from gffzarr.training import Run, pickled, save_run, train

HAND = SampleSpec(("hand",))
# As in a notebook: nothing here can be imported, and the class names the notebook's variables.
CELL = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.normalise, self.fold = Normalise(store.statistics(fold), spec), fold
        self.head, self.after = nn.Sequential(nn.Conv2d(1, 3, 1), nn.BatchNorm2d(3)), lambda x: x
        self.source = storage

    def forward(self, batch):
        return self.after(self.head(self.normalise(batch)["hand"]))
"""


class LowGround(nn.Module):
    spec = HAND

    def __init__(self, metres):
        super().__init__()
        self.metres = metres

    def forward(self, batch):
        return self.metres - batch["hand"].nan_to_num(9.0)


def test_a_saved_module_predicts_as_itself_and_knows_its_fold(store, tmp_path):
    names = {"__name__": "__main__", "nn": nn, "Normalise": Normalise, "spec": HAND, "fold": 2}
    names |= {"store": store, "storage": Storage(tmp_path, {"secret": "not-for-sharing"})}
    exec(CELL, names)
    module = names["Net"]()
    run = save_run(module, store, tmp_path / "run", fold=2)
    assert module.training and run.record["gffzarr"] == gffzarr.__version__
    assert b"not-for-sharing" not in run.storage.read("module.pt")
    names["fold"] = 3
    assert names["Net"]().fold == 3, "loading must leave the user's class alone"

    saved = predict(tmp_path / "run", store, tmp_path / "saved")
    live = predict(module, store, tmp_path / "live", 2, spec=HAND, probability=True)
    assert (saved["fold"], saved["seen"]) == (2, [])
    assert saved["calibration"] == live["calibration"] is not None
    a, b = (gffzarr.evaluate(store, tmp_path / name)["overall"] for name in ("saved", "live"))
    assert a == b
    assert predict(run, store, tmp_path / "other", fold=0)["seen"]


def test_another_process_loads_a_pickle_only_on_trust(store, tmp_path, monkeypatch):
    run = save_run(LowGround(2), store, tmp_path)
    monkeypatch.setattr(pickled, "_made_here", set())
    for trust in (None, run.settings.model):
        with pytest.raises(InputError, match="trust='pickle'"):
            Run.open(tmp_path).model(trust)
    assert Run.open(tmp_path).model("pickle").module.metres == 2


def test_only_a_saved_run_is_replaced_and_only_when_asked(store, run, tmp_path):
    first = save_run(LowGround(2), store, tmp_path).model_and_digest()[1]
    with pytest.raises(InputError, match="overwrite=True"):
        save_run(LowGround(3), store, tmp_path)
    with pytest.raises(StoreError, match="made by save_run"):
        train(store, tmp_path, model="logistic", inputs=["hand"], epochs=1)
    with pytest.raises(InputError, match="that train made"):
        save_run(LowGround(3), store, run.storage.url, overwrite=True)
    with pytest.raises(InputError, match="cannot be saved"):
        save_run(LowGround(threading.Lock()), store, tmp_path, overwrite=True)
    with pytest.raises(GffError, match="NaN"):
        save_run(LowGround(torch.nan), store, tmp_path, overwrite=True)
    assert Run.open(tmp_path).model_and_digest()[1] == first
    assert save_run(LowGround(3), store, tmp_path, overwrite=True).model_and_digest()[1] != first


OWN = """
import torch
SCALE = 1.0
def scaled(x):
    return x * SCALE
class Net(torch.nn.Conv2d):
    def __init__(self, spec=None):
        super().__init__(1, 2, 1)
    def forward(self, batch):
        return scaled(super().forward(batch["hand"].nan_to_num()))
"""


@pytest.fixture
def write_code(tmp_path, monkeypatch):
    """Replaces the module `own_code`, as between two commands."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text):
        (tmp_path / "own_code.py").write_text(text)
        sys.modules.pop("own_code", None)

    yield write
    sys.modules.pop("own_code", None)


@pytest.mark.parametrize("saved", [False, True])
def test_a_run_notices_a_change_in_its_code_and_no_other(store, tmp_path, write_code, saved):
    def predicted(**options):
        return predict(tmp_path / "run", store, tmp_path / "out", trust=trust, **options)

    write_code(OWN)
    settings = {"model": "own_code:Net", "inputs": ["hand"], "epochs": 1}
    trust = "pickle" if saved else "own_code:Net"
    if saved:
        save_run(__import__("own_code").Net(), store, tmp_path / "run", spec=HAND)
    else:
        train(store, tmp_path / "run", settings)
    first = predicted()
    write_code(OWN.replace("(x):", '(x):  # a comment\n    """Scale it."""') + "class Other: ...")
    assert predicted() == first
    for old, new in (("1.0", "-1.0"), ("x * SCALE", "-x"), ("return scaled", "return -scaled")):
        write_code(OWN.replace(old, new))
        with pytest.raises(InputError, match="other predictions"):
            predicted()
    assert predicted(overwrite=True)["calibration"] != first["calibration"]
    if not saved:
        with pytest.raises(InputError, match=r"other code \(own_code.Net.forward\)"):
            train(store, tmp_path / "run", settings, epochs=2)
