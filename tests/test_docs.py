"""The commands and snippets of the README and the manual run, and their links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from typer.testing import CliRunner

import gffzarr
from gffzarr.cli import app
from gffzarr.training import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(sh|python)\n(.*?)^```", re.M | re.S)


def blocks(page):
    return [(kind, text) for skip, kind, text in BLOCK.findall(page.read_text()) if not skip]


@pytest.fixture(scope="module")
def trained(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    run = gffzarr.train(store, folder / "run", model="logistic", epochs=1)
    gffzarr.predict(run, store, folder / "predictions")
    return folder


@pytest.fixture
def briefly(monkeypatch):
    """Train for one epoch, and U-TAE at its narrowest."""
    load = Settings.load

    def shortened(*arguments, **overrides):
        settings = load(*arguments, **overrides)
        narrow = {"width": 4, "context_width": 4} if settings.model == "utae" else {}
        return settings.model_copy(update={"epochs": 1, "sizes": settings.sizes | narrow})

    monkeypatch.setattr(Settings, "load", shortened)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_snippets_run(page, release, store_copy, trained, briefly, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    for folder in ("train", "ingest"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    store = gffzarr.open(store_copy)
    roi, swaps = store.roi_table.index[0], {"zenodo:14184289": str(release)}
    swaps["STORE/"] = f"{store_copy}/"
    if page.name == "tutorial.md":
        swaps["make demo"] = "gffzarr demo --rois 5 --epochs 1"
    if page.name == "README.md":
        s3 = request.getfixturevalue("s3")
        s3.fs.clear_instance_cache()
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
        swaps["s3://bucket"] = s3.url
    names = {"gffzarr": gffzarr, "xr": xr, "np": np, "torch": torch}
    names |= {"store": store, "roi": roi, "release": release}
    for number, (kind, text) in enumerate(blocks(page)):
        for old, new in swaps.items():
            text = text.replace(old, new)
        if kind == "python":
            exec(compile(text, f"{page.name}, block {number}", "exec"), names)
            continue
        places = {
            "STORE": store_copy,
            "RELEASE": release,
            "ROI": roi,
            "RUN": f"run-{number}" if "gffzarr train" in text else trained / "run",
            "OUT": f"out-{number}",
            "PREDICTIONS": trained / "predictions",
        }
        for line in text.replace("\\\n", " ").splitlines():
            program, *words = shlex.split(line, comments=True) or [""]
            assert program in ("gffzarr", "make", ".", ""), f"Mark as not run: {line}"
            if program == "gffzarr":
                result = CliRunner().invoke(app, [str(places.get(word, word)) for word in words])
                assert result.exit_code == 0, (line, result.output, result.exception)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []


def test_the_reference_lists_every_public_function_and_class():
    listed = re.findall(r"^::: gffzarr\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.M)
    assert set(listed) == {name for name in gffzarr.__all__ if callable(getattr(gffzarr, name))}


def test_the_site_builds_with_no_broken_link_and_loads_nothing_from_elsewhere(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert "Copy some ROIs and layers" in (tmp_path / "api.html").read_text()
    remote = re.compile(r'<(?:script|link|img)[^>]*(?:src|href)="(?:https?:)?//[^"]*')
    assert [
        tag for page in tmp_path.glob("*.html") for tag in remote.findall(page.read_text())
    ] == []
