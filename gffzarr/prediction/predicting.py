"""`predict`: a model's predictions, written as a cube on each ROI's grid."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from gffzarr.errors import InputError, some
from gffzarr.io import Location, progress_bar
from gffzarr.prediction import outputs
from gffzarr.prediction.overlap import Piece, blended, overlapping_windows
from gffzarr.schema import TILE, SampleSpec
from gffzarr.scoring import PREDICTIONS, coverage, tiles_of
from gffzarr.store import Snapshot
from gffzarr.training import (
    Model,
    Run,
    Runtime,
    calibrate,
    calibrate_run,
    device_of,
    kept_calibration,
    margins,
    spec_of,
)

_log = logging.getLogger(__name__)


def predict(
    model: Model | Run | Location,
    store: Location | Snapshot,
    out: Location,
    fold: int | None = None,
    split: str = "test",
    *,
    overlap: bool = False,
    cog: bool = False,
    probability: bool | None = None,
    trust: str | None = None,
    spec: SampleSpec | None = None,
    batch_size: int = 16,
    device: str | torch.device = "auto",
    precision: str = "auto",
    rois: Collection[str] | None = None,
    skip_incomplete: bool = False,
    include_built: bool = False,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Write the predicted water for every tile of a split to `out`, and return what was covered.

    `model` is a run, or any function from a batch to logits. `fold` is by default the run's, or
    else 0; `spec` is the model's own `.spec`, or else the default. Predicting from a run resumes.
    A run also writes its calibrated probability; another model does so with `probability=True`,
    which calibrates it on the fold's validation split first. `rois` narrows the split.
    A run of a model that was named by import path needs that path again, as `trust`.
    `overwrite` lets other predictions in `out` be replaced; nothing else ever is.
    """
    if not hasattr(batch_size, "__index__") or batch_size < 1:
        raise InputError(f"batch_size is a whole number from 1, not {batch_size!r}.")
    store = Snapshot.open(store, storage_options)
    run, weights = None, ""
    if isinstance(model, str | os.PathLike):
        model = Run.open(store.storage.beside(model, storage_options))
    if isinstance(model, Run):
        run = model
        model, weights = run.model_and_digest(trust)
    elif isinstance(model, nn.Module) and device == "auto":
        device = device_of(model) or device
    runtime = Runtime.choose(device, precision)
    fold = (run.settings.fold if run else 0) if fold is None else fold
    spec = spec_of(model, spec)
    choice: dict[str, Any] = {"skip_incomplete": skip_incomplete, "include_built": include_built}
    tiles = store.select(fold, split, tiles=tiles_of(store, rois), needs=spec.inputs, **choice)
    record = coverage(store, tiles, fold, split, include_built)
    if record["absent"]:
        _log.warning("The split lists ROIs that the store lacks: %s", some(record["absent"]))
    seen = _check_fit(run, store.roi_table.loc[record["rois"]], split) if run else []
    storage = store.storage.beside(out, storage_options)
    PREDICTIONS.read_before_writing(storage)

    calibration = None
    if run and probability is not False:
        calibration = kept_calibration(run, weights) or calibrate_run(
            run, model, runtime, store, progress
        )
    elif probability:
        held_out = store.select(fold, "val", needs=(*spec.inputs, "floodmap"), **choice)
        calibration = calibrate(model, spec, runtime, store, held_out, batch_size, progress)
    sample = asdict(spec) | {"inputs": list(spec.inputs)}
    sample["bands"] = {name: list(bands) for name, bands in spec.bands.items()}
    # Predictions from before there were other sizes must still be recognised.
    if sample.pop("size") != TILE:
        sample["size"] = list(spec.shape_yx)
    record |= {
        "store": store.identity,
        "weights": weights or None,
        "sample": sample,
        "overlap": bool(overlap),
        "calibration": asdict(calibration) if calibration else None,
        "seen": seen,
    }

    done = outputs.begin(storage, record, overwrite)
    listed = dict(iter(tiles[~tiles["roi"].isin(done)].groupby("roi")))
    cubes = store.readers(listed)
    windows = {
        roi: outputs.in_shard_order(
            overlapping_windows(cubes[roi].roi.grid, rows) if overlap else rows
        ).drop_duplicates(["row", "col"])
        for roi, rows in listed.items()
    }
    every = pd.concat([tiles[:0], *windows.values()])
    with (
        closing(margins(model, spec, runtime, store, every, batch_size)) as batches,
        progress_bar("Predicting", len(every), progress) as advance,
    ):
        maps = _maps((margin for _, margin in batches), advance)
        for roi, rows in listed.items():
            places = outputs.windows_of(windows[roi])
            pieces: Iterator[Piece] = zip(places, islice(maps, len(places)), strict=True)
            if overlap:
                pieces = blended(outputs.windows_of(rows), places, pieces)
            outputs.write_cube(storage, cubes[roi].roi, rows, pieces, calibration)
    PREDICTIONS.write(storage, record | {"complete": True})
    if cog:
        outputs.write_cogs(storage, record["rois"], progress)
    return record


def _maps(
    batches: Iterable[torch.Tensor], advance: Callable[[float], None]
) -> Iterator[np.ndarray]:
    for margin in batches:
        advance(len(margin))
        yield from margin[:, None].cpu().numpy()


def _check_fit(run: Run, rois: pd.DataFrame, split: str) -> list[str]:
    """Refuse ROIs that the run would misread, and give those that it has seen."""
    if (done := len(run.history)) < run.settings.epochs:
        _log.warning("The run has finished only %d of its %d epochs.", done, run.settings.epochs)
    if trained := run.record["backscatter"]:
        other = rois.loc[~rois["backscatter"].isin(trained), "backscatter"]
        if len(other):
            raise InputError(
                f"The run was trained on {some(trained)} radar, but {some(other.index)} hold "
                f"{some(other.unique())}. Train a run on that convention."
            )
    used = [roi for data in run.record["data"].values() for roi in data["rois"]]
    seen = sorted(rois.index.intersection(used))
    if split == "test" and seen:
        _log.warning("The run was trained or validated on these test ROIs: %s", some(seen))
    return seen
