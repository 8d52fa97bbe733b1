"""Each benchmark runs, tiny. Steps that it would time in a new process mostly run in this one."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest
import torch
from typer.testing import CliRunner

from benchmarks import common
from gffzarr import models
from gffzarr.cli import app
from tests.support import servers

ROOT = Path(__file__).parents[1]
SECONDS = r"\d+\.\d+ s"
needs_minio = pytest.mark.skipif(not servers.find_minio(), reason="MinIO is absent")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmark-data")


@pytest.fixture
def output(data, monkeypatch, capsys):
    """Gives what a benchmark prints. Keywords replace names of its module."""
    monkeypatch.setattr(common, "DATA", data)
    monkeypatch.setattr(os, "sync", lambda: None)

    def run(command, **replaced):
        name, *_ = words = command.split()
        module = import_module(f"benchmarks.{name}")
        for key, value in replaced.items():
            monkeypatch.setattr(module, key, value)
        monkeypatch.setattr(sys, "argv", words)
        with mock.patch.dict(os.environ):
            module.main()
        return capsys.readouterr().out

    return run


@pytest.fixture
def small_store(store, monkeypatch):
    """Benchmarks that invent a store are given the tests' own."""
    monkeypatch.setattr(common, "store", lambda *sizes, **days: Path(store.storage.root))


def one_thread(*arguments):
    return ThreadPoolExecutor(1)


def test_every_benchmark_has_a_test():
    programs = [path for path in ROOT.glob("benchmarks/*.py") if "def main(" in path.read_text()]
    assert [path.stem for path in programs if f"test_{path.stem}" not in globals()] == []


def test_build(output):
    text = output("build --km 2 --radar-only")
    figures = json.loads(text)
    assert figures["tiles"] > 0 and {"seconds", "peer_s1_seconds"} <= set(figures)


def test_cleaning(output):
    text = output("cleaning --side 224 --sparse-side 1000 --tiles 2")
    assert "with 2 mapped tiles" in text and re.search(rf"2 worker\(s\) +{SECONDS}", text)


def test_curation(output):
    text = output("curation --basins 300 --events 20 --seeds 0")
    assert re.match(r"300 basins × 20 events: [1-9][\d,]* pairs", text)


def test_forecast(output, store, tmp_path):
    from benchmarks import forecast
    from gffzarr import train

    train(store, tmp_path, model="logistic", inputs=["s1"], epochs=1)
    text = output(f"forecast --km 2 --run {tmp_path}", measure=forecast._measured)
    assert json.loads(text)["ratio"] > 0


def test_gpu(output, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit):
        output("gpu")
    assert "finds no GPU" in capsys.readouterr().err


def test_ingest(output):
    text = output("ingest --rois 1 --tiles 4 --repeats 1 --no-memory")
    assert re.search(r"plain copy +\d+ tiles/s +1.00×\n +gffzarr +\d+ tiles/s", text)


def test_intervals(output):
    rows = output("intervals --repeats 4").splitlines()[2:]
    assert len(rows) == 10 and sum(float(row.split()[2][:-1]) for row in rows) / 10 > 75


def test_loader(output):
    text = output("loader --rois 1 --tiles 4 --repeats 1 --disk-only")
    assert text.startswith("4 invented tiles in 1 ROIs\nLocal disk") and "windows/s" in text


@needs_minio
def test_copying(output):
    text = output("copying --rois 1 --tiles 4 --event-rois 3 --repeats 1")
    assert text.count("times as fast") == 2 and "events of 3 ROIs" in text


def test_mapper(output, shared):
    from benchmarks import mapper

    chips = list(mapper.chips_in(shared / "real"))
    chips = [chip for chip in chips if chip.truth.max() == 1][:2]
    text = output("mapper chips", chips_in=lambda _: chips, CANDIDATES=mapper.CANDIDATES[:1])
    assert re.search(r"Fixed rule +Default +Left out\nIoU, pooled( +[01]\.\d+){3}", text)


@needs_minio
def test_network(output, shared):
    """Only the imitated Zenodo is set up; the commands, which take minutes, are left out."""
    from benchmarks import network

    score = {"overall": {"iou": 0.5}, "scored": {"partial": False}}
    outcomes = iter(network.Outcome({"train": n}, {"model": str(n)}, score) for n in (4, 4, 5))
    text = output(f"network {shared}", run_commands=lambda *_: next(outcomes))
    assert re.search(r"Outages: 1.000 times.*\[\].*Slow link: 1.250 times.*\['model'\]", text, re.S)


def test_recipes(output, small_store, tiny):
    quick = tiny | {"inputs": ["s1", "era5"], "epochs": 1}
    text = output("recipes invented --seeds 1", RECIPES={"quick": quick})
    assert re.fullmatch(r"utae +quick +F1 ([01]\.\d{3}) \(\1\)\n", text)


def test_released(output):
    def seconds(checkout, *words):
        assert CliRunner().invoke(app, [str(word) for word in words]).exit_code == 0
        return 1.0

    text = output(f"released {ROOT} --tiles 1", seconds=seconds)
    assert re.findall(r"^(.*): 1.0 s", text, re.M) == ["export", "label", "label, their file"]


def test_scoring(output):
    assert len(re.findall(r"[\d,]+ tiles/s", output("scoring --rois 5 --tiles 1"))) == 5


def test_skill(output, small_store, tiny, capsys):
    """One epoch teaches nothing, so the benchmark's verdict may go either way."""
    logistic = {"inputs": ["hand"], "epochs": 1}
    quick = {"utae": tiny | {"epochs": 1, "inputs": ["hand", "era5"]}, "logistic": logistic}
    text = ""
    with suppress(SystemExit):
        text = output("skill", MODELS=quick)
    text += capsys.readouterr().out
    assert re.search(r"^utae, context shuffled throughout +[01]\.\d+", text, re.M)


@needs_minio
def test_startup(output, monkeypatch):
    monkeypatch.setattr(common, "wide_store", partial(common.wide_store, tiles=4))
    text = output("startup --rois 5", ProcessPoolExecutor=one_thread)
    assert re.match(rf"5 invented ROIs, 20 tiles\n  open and first batch: {SECONDS}", text)


def test_steps(output, tiny, monkeypatch):
    monkeypatch.setattr(models, "build", partial(models.build, **tiny["sizes"]))
    monkeypatch.setattr(models, "NAMES", ["utae"])
    text = output("steps --batch-size 1 --repeats 1")
    assert len(re.findall(r"^\| utae", text, re.M)) == 3 and "as fast as its plain form" in text


def test_wide(output, monkeypatch):
    from benchmarks import wide

    monkeypatch.setattr(common, "wide_store", partial(common.wide_store, tiles=4))
    cases = {name: wide.CATALOG[name] for name in ("`info`", "`store.statistics`")}
    text = output("wide --table catalog --sizes 5", CATALOG=cases)
    assert len(re.findall(rf"^\| `\S+` \| {SECONDS}, \d+ MB \|$", text, re.M)) == 2
