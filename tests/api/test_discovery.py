"""`help`, editors, type checkers and shells see the public names, and imports change nothing."""

import json
import os
import pydoc
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import jedi
import pytest
from typer.testing import CliRunner

import gffzarr
from gffzarr.cli import app

ROOT = Path(gffzarr.__file__).parents[1]
STUBS = sorted(ROOT.glob("gffzarr/*/__init__.pyi"))
PACKAGES = ["gffzarr", *(f"gffzarr.{stub.parent.name}" for stub in STUBS)]


def python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("name", PACKAGES)
def test_help_and_jedi_show_every_name(name):
    package = import_module(name)
    text = pydoc.plaintext.docmodule(package)
    assert [one for one in package.__all__ if not re.search(rf"\b{one}\b", text)] == []
    script = jedi.Script(
        f"import {name}\n{name}.",
        project=jedi.Project(ROOT),
        environment=jedi.InterpreterEnvironment(),
    )
    assert set(package.__all__) <= {completion.name for completion in script.complete()}


def test_mypy_knows_every_name_and_no_other(tmp_path):
    lines = [f"import {name}" for name in PACKAGES]
    lines += [f"{name}.{one}" for name in PACKAGES for one in import_module(name).__all__]
    wrong = [f"{name}.nonsense" for name in PACKAGES] + ["gffzarr.train('a', 'b', epoch=1)"]
    (tmp_path / "user.py").write_text("\n".join(lines + wrong))
    # Without other libraries' types, which take minutes to read.
    options = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    options += ["--config-file=", f"--cache-dir={os.devnull}"]
    said = python("-m", "mypy", *options, tmp_path / "user.py", MYPYPATH=str(ROOT))
    refused = [int(number) for number in re.findall(r"user.py:(\d+): error", said.stdout)]
    assert [(lines + wrong)[number - 1] for number in refused] == wrong, said.stdout + said.stderr


_IMPORT = """
import importlib, json, logging, os, signal, sys, threading, warnings

def state():
    return (
        dict(os.environ), os.getcwd(), list(sys.path), list(warnings.filters), sys.excepthook,
        list(logging.root.handlers), logging.root.level, threading.active_count(),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
    )

before = state()
for name in sys.argv[1:]:
    importlib.import_module(name)
    assert state() == before, name
print(json.dumps(list(sys.modules)))
"""


def test_importing_the_packages_loads_no_library_and_changes_nothing():
    done = python("-c", _IMPORT, *PACKAGES)
    assert done.returncode == 0, done.stderr
    assert not {"numpy", "pandas", "torch", "rasterio", "xarray"} & set(json.loads(done.stdout))


_IMPORT_ALL = """
import importlib, logging, os, pkgutil, signal, sys, warnings
for library in sys.argv[1:]:
    importlib.import_module(library)
import cv2, dask, matplotlib, numcodecs.blosc, numpy, torch, xarray, zarr

def state():
    return {
        "environment": dict(os.environ),
        "warnings": list(warnings.filters),
        "logging": (list(logging.root.handlers), logging.root.level),
        "filters": list(logging.getLogger("urllib3.connectionpool").filters),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "options": repr((dask.config.config, zarr.config.config, xarray.get_options())),
        "threads": (torch.get_num_threads(), cv2.getNumThreads(), numcodecs.blosc.use_threads),
        "numbers": (numpy.geterr(), torch.get_default_dtype(), torch.get_rng_state().tolist()),
    }

before = state()
import gffzarr
for module in pkgutil.walk_packages(gffzarr.__path__, "gffzarr."):
    if module.name not in ("gffzarr.__main__", "gffzarr.stream.lightning"):
        importlib.import_module(module.name)
print(*(key for key, value in state().items() if value != before[key]), end="")
"""


def test_importing_every_module_changes_no_setting():
    """The libraries come first, since what they do on import is not gffzarr's doing."""
    libraries = "aiohttp dask.array distributed geopandas netCDF4 numba requests rioxarray"
    libraries += " scipy.ndimage scipy.stats tensorboard torch._dynamo xbatcher"
    done = python("-c", _IMPORT_ALL, *libraries.split())
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_the_version():
    assert CliRunner().invoke(app, ["--version"]).output == f"gffzarr {gffzarr.__version__}\n"


@pytest.mark.parametrize(("typed", "offered"), [("ev", "evaluate"), ("train --ep", "--epochs")])
def test_the_shell_completes_commands_and_options(typed, offered):
    asked = {
        "_GFFZARR_COMPLETE": "complete_bash",
        "COMP_WORDS": f"gffzarr {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert CliRunner().invoke(app, env=asked, prog_name="gffzarr").output.split() == [offered]
