"""`save_run`: a run from a module that was trained elsewhere."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from gffzarr.errors import InputError, checks_keywords
from gffzarr.io import Location
from gffzarr.models import Normalise
from gffzarr.schema import SampleSpec
from gffzarr.store import Snapshot, digest
from gffzarr.training import pickled
from gffzarr.training.calibration import calibrate_run, write_calibration
from gffzarr.training.fitting import describe_run, select_tiles
from gffzarr.training.inference import device_of, spec_of
from gffzarr.training.ranks import Ranks
from gffzarr.training.run import MODEL, MODULE, RECORD, Run, with_origin
from gffzarr.training.runtime import Runtime
from gffzarr.training.settings import Settings


@checks_keywords
def save_run(
    module: nn.Module,
    store: Location | Snapshot,
    out: Location,
    fold: int = 0,
    spec: SampleSpec | None = None,
    *,
    batch_size: int = 16,
    device: str | torch.device = "auto",
    skip_incomplete: bool = False,
    include_built: bool = False,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Run:
    """Keep a module that you trained yourself as a run, for `predict`, `benchmark` and `forecast`.

    The module is pickled, so other processes load it only with `trust="pickle"`.

    Parameters
    ----------
    module : torch.nn.Module
        Its `forward` takes a batch as the loader gives it, and returns one, two or three logits a
        pixel.
    store : str, path or Store
        A store's folder or URL, or an open store.
    out : str or path
        The folder or URL of the run.
    fold : int
        The fold that it was trained on. The run records that fold's training and validation ROIs as
        seen, and is calibrated on the validation ones.
    spec : SampleSpec, optional
        What the module reads. By default its own `spec`, or that of a part such as its `Normalise`,
        or else the loader's default.
    batch_size : int
        How many samples the model is given at a time.
    device : str or torch.device
        "cpu", "cuda" or "cuda:N". "auto" is a GPU if there is one.
    skip_incomplete : bool
        Leave out ROIs that lack a layer, which are otherwise an error.
    include_built : bool
        Let ROIs from outside the release into folds.
    overwrite : bool
        Replace a run that was saved in `out` before.
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.
    progress : bool
        Whether to show progress.

    Returns
    -------
    Run
        The saved run.

    Examples
    --------
    >>> spec = gffzarr.SampleSpec(inputs=["hand"])
    >>> module = gffzarr.models.build("logistic", spec, store.statistics(fold=0))
    >>> saved = gffzarr.training.save_run(module, store, "saved-run")
    >>> saved.model().spec.inputs
    ('hand',)
    """
    module = _unwrapped(module)
    store = Snapshot.open(store, storage_options)
    storage = store.storage.beside(out, storage_options)
    specs = (getattr(part, "spec", None) for part in module.modules())
    spec = spec_of(module, spec or next((s for s in specs if isinstance(s, SampleSpec)), None))
    settings = Settings.load(
        asdict(spec),
        model=_path_of(type(module)),
        fold=fold,
        batch_size=batch_size,
        skip_incomplete=skip_incomplete,
        include_built=include_built,
    )
    runtime = Runtime.choose(device_of(module) or device if device == "auto" else device)
    tiles = {split: select_tiles(store, settings, spec, split) for split in ("train", "val")}
    # The module normalises for itself. These statistics tell `forecast` what it was trained on.
    usual = Normalise(store.statistics(rois=tiles["train"]["roi"].unique()), spec)
    data = pickled.dumps(module)
    # All that follows uses the copy, so what does not survive saving fails now.
    model = pickled.SavedModel(pickled.loads(data, pickled.PYTHON, "The module"), spec)
    record = with_origin(describe_run(store, settings, usual, tiles), model)
    record["saved"] = {"python": pickled.PYTHON, "digest": digest(data)}
    run = Run(storage, record)
    if not Ranks.current().leads:
        return run
    with RECORD.claim(storage) as (claimed, old):
        if old and storage.exists(MODEL):
            _check_replaceable(run, old, overwrite)
        calibration = calibrate_run(run, model, spec, runtime, store, progress)
        claimed.delete([MODEL])
        RECORD.write(claimed, record)
        claimed.write(MODULE, data)
        written = Run(claimed, record)
        written.save_model(model, epoch=0)
        if calibration:
            weights = written.model_and_digest()[1]
            write_calibration(written, calibration, weights, spec.issue_days_before)
    return Run.open(storage)


def _unwrapped(module: nn.Module) -> nn.Module:
    """The module inside `torch.compile` or DDP, whose wrappers belong to one process."""
    if not isinstance(module, nn.Module):
        raise InputError(
            f"save_run takes a torch.nn.Module, not a {type(module).__name__}. `predict` takes "
            "any function."
        )
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    inner = getattr(module, "_orig_mod", None)
    return module if inner is None else _unwrapped(inner)


def _path_of(kind: type) -> str:
    return re.sub(r"[^\w.:]", "_", f"{kind.__module__}:{kind.__name__}")


def _check_replaceable(run: Run, old: Mapping[str, Any], overwrite: bool) -> None:
    if "saved" not in old:
        raise InputError(f"{run.storage} holds a run that train made. Choose a new place.")
    if not overwrite:
        raise InputError(
            f"{run.storage} holds a saved run. Choose a new place, or replace it with "
            "`overwrite=True`."
        )
