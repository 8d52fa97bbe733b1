"""`predict`: a model's predictions, written as a cube on each ROI's grid."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import pandas as pd
import torch
from torch import nn

from gffzarr.errors import GffError, InputError, checks_keywords, some
from gffzarr.io import Location, Storage, progress_bar
from gffzarr.prediction import outputs
from gffzarr.prediction.ensembles import ensemble
from gffzarr.prediction.members import Member
from gffzarr.schema import TILE, SampleSpec
from gffzarr.scoring import PREDICTIONS, coverage, tiles_of
from gffzarr.store import Snapshot, digest
from gffzarr.training import (
    Model,
    Run,
    Runtime,
    calibrate,
    calibrate_run,
    device_of,
    spec_of,
    write_calibration,
)

_log = logging.getLogger(__name__)

Predictor = Model | Run | Member | Location


@checks_keywords
def predict(
    model: Predictor | Sequence[Predictor],
    store: Location | Snapshot,
    out: Location,
    fold: int | None = None,
    split: str = "test",
    *,
    overlap: bool = False,
    issue_days_before: int | None = None,
    cog: bool = False,
    probability: bool | None = None,
    trust: str | Collection[str] | None = None,
    spec: SampleSpec | None = None,
    batch_size: int = 16,
    device: str | torch.device = "auto",
    precision: str = "auto",
    rois: str | Collection[str] | None = None,
    skip_incomplete: bool = False,
    include_built: bool = False,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Write the predicted water for every tile of a split. A rerun from runs resumes.

    Parameters
    ----------
    model
        A run or its folder, any function from a batch to logits, or a list of those, which predict
        as an ensemble.
    store : str, path or Store
        A store's folder or URL, or an open store.
    out : str or path
        The folder or URL to write to.
    fold : int, optional
        Which fold to take the split from. By default the run's, or else 0.
    split : str
        "train", "val", "test" or "all".
    overlap : bool
        Blend half-overlapping windows, so that no tile's edge shows.
    issue_days_before : int, optional
        Hide this many last days from the model, and calibrate it for that.
    cog : bool
        Also write Cloud Optimized GeoTIFFs.
    probability : bool, optional
        Whether to write the calibrated probability of water. By default a run does. Another model
        is first calibrated on the fold's validation split.
    trust : str or list of str, optional
        Consent to run the code that a run names: its model's import path, or "pickle" for a run
        that `save_run` made in another process.
    spec : SampleSpec, optional
        What the model reads. By default its own `spec`, or else the loader's default.
    batch_size : int
        How many samples the model is given at a time.
    device : str or torch.device
        "cpu", "cuda" or "cuda:N". "auto" is a GPU if there is one.
    precision : str
        "float32" or "bfloat16". "auto" is bfloat16 on a GPU that has it.
    rois : str or list of str, optional
        Predict only these ROIs of the split.
    skip_incomplete : bool
        Leave out ROIs that lack a layer, which are otherwise an error.
    include_built : bool
        Let ROIs from outside the release into folds.
    overwrite : bool
        Replace other predictions in `out`. Nothing else is ever replaced.
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.
    progress : bool
        Whether to show progress.

    Returns
    -------
    dict
        A record of what was covered, such as the `fold`, the `split` and the `rois`.

    Examples
    --------
    >>> gffzarr.predict(run, store, "predictions")["split"]
    'test'
    """
    if not hasattr(batch_size, "__index__") or batch_size < 1:
        raise InputError(f"batch_size is a whole number from 1, not {batch_size!r}.")
    given = list(model) if isinstance(model, list | tuple) else [model]
    if not given:
        raise InputError("Name at least one run or model.")
    if isinstance(trust, str) and len(given) > 1:
        trust = [trust]
    store = Snapshot.open(store, storage_options)
    members = [_member(m, store, storage_options, trust, spec, issue_days_before) for m in given]
    if isinstance(given[0], nn.Module) and device == "auto":
        device = device_of(given[0]) or device
    runtime = Runtime.choose(device, precision)
    fold = _own_fold(members, split) if fold is None else fold
    choice: dict[str, Any] = {"skip_incomplete": skip_incomplete, "include_built": include_built}
    needs = list(dict.fromkeys(name for m in members for name in m.stored_spec.inputs))
    tiles = store.select(fold, split, tiles=tiles_of(store, rois), needs=needs, **choice)
    record = coverage(store, tiles, fold, split, include_built)
    if record["absent"]:
        _log.warning("The split lists ROIs that the store lacks: %s", some(record["absent"]))
    for run in (member.run for member in members if member.run):
        _check_radar(run, store.roi_table.loc[record["rois"]])
    record |= {"store": store.identity, "overlap": bool(overlap), "seen": _seen(members, record)}
    if probability is None:
        probability = all(member.run or member.calibration for member in members)

    def calibrated(member: Member) -> Member:
        if not probability or member.calibration:
            return member if probability else replace(member, calibration=None)
        if member.run:
            return _calibrated_run(member, member.run, runtime, store, progress)
        held_out = store.select(fold, "val", needs=(*member.spec.inputs, "floodmap"), **choice)
        found = calibrate(member.model, member.spec, runtime, store, held_out, batch_size, progress)
        return replace(member, calibration=found)

    with PREDICTIONS.claim(store.storage.beside(out, storage_options)) as (storage, _):
        members = [calibrated(member) for member in members]
        record |= _described(members)
        done = outputs.begin(storage, record, overwrite)
        left = tiles[~tiles["roi"].isin(done)]
        _write(storage, members, store, left, runtime, overlap, batch_size, progress)
        PREDICTIONS.write(storage, record | {"complete": True})
        if cog:
            outputs.write_cogs(storage, record["rois"], progress)
    return record


def _member(
    model: Any,
    store: Snapshot,
    storage_options: Mapping[str, Any] | None,
    trust: str | Collection[str] | None,
    spec: SampleSpec | None,
    issue_days_before: int | None,
) -> Member:
    if isinstance(model, Member):
        return model
    if isinstance(model, str | os.PathLike):
        model = Run.open(store.storage.beside(model, storage_options))
    if isinstance(model, Run):
        return Member.of(model, trust, issue_days_before, spec)
    if not callable(model):
        raise InputError(
            f"A model is a run, its folder or a function, not of type {type(model).__name__}."
        )
    return Member(model, spec_of(model, spec, issue_days_before))


def _own_fold(members: Sequence[Member], split: str) -> int:
    first, *others = sorted({m.run.settings.fold for m in members if m.run}) or [0]
    if others and split != "all":
        raise InputError(
            f"These runs are of different folds ({some([first, *others])}), so they have no "
            f"{split} split in common. Choose one with `fold=`, or use `split='all'`."
        )
    return first


def _check_radar(run: Run, rois: pd.DataFrame) -> None:
    """Refuse ROIs that the run would misread."""
    if trained := run.record["backscatter"]:
        other = rois.loc[~rois["backscatter"].isin(trained), "backscatter"]
        if len(other):
            raise InputError(
                f"The run was trained on {some(trained)} radar, but {some(other.index)} hold "
                f"{some(other.unique())}. Train a run on that convention."
            )


def _seen(members: Sequence[Member], covered: Mapping[str, Any]) -> list[str] | None:
    """The covered ROIs that a member has seen. None if none is known to be, but one may be."""
    seen = sorted({roi for m in members for roi in m.seen or ()}.intersection(covered["rois"]))
    if seen and covered["split"] == "test":
        _log.warning("The run was trained or validated on these test ROIs: %s", some(seen))
    return seen if seen or all(member.seen is not None for member in members) else None


def _calibrated_run(
    member: Member, run: Run, runtime: Runtime, store: Snapshot, progress: bool
) -> Member:
    """A calibration for other hidden days is kept in the run, for other stores to use."""
    calibration = calibrate_run(run, member.model, member.spec, runtime, store, progress)
    days = member.spec.issue_days_before
    own = member.spec == spec_of(member.model, None, days)
    if calibration and member.weights and own and days != run.settings.issue_days_before:
        # The run may be someone else's, and read-only.
        with suppress(GffError, OSError):
            write_calibration(run, calibration, member.weights, days)
    return replace(member, calibration=calibration)


def _described(members: Sequence[Member]) -> dict[str, Any]:
    """How the predictions are made. An ensemble's sample is that of the member that sees most."""
    spec = min((member.spec for member in members), key=lambda spec: spec.issue_days_before)
    sample = asdict(spec) | {"inputs": list(spec.inputs)}
    sample["bands"] = {name: list(bands) for name, bands in spec.bands.items()}
    # Predictions from before there were other sizes must still be recognised.
    if sample.pop("size") != TILE:
        sample["size"] = list(spec.shape_yx)
    # An edit of the inputs is not recorded, so its predictions cannot be resumed.
    weights = [member.weights for member in members if member.weights and not member.edit]
    fits = [asdict(member.calibration) for member in members if member.calibration]
    if len(members) == 1:
        return {
            "sample": sample,
            "weights": weights[0] if weights else None,
            "calibration": fits[0] if fits else None,
        }
    return {
        "sample": sample,
        "weights": digest(" ".join(weights).encode()) if len(weights) == len(members) else None,
        "calibration": fits if len(fits) == len(members) else None,
        "members": len(members),
    }


def _write(
    storage: Storage,
    members: Sequence[Member],
    store: Snapshot,
    tiles: pd.DataFrame,
    runtime: Runtime,
    overlap: bool,
    batch_size: int,
    progress: bool,
) -> None:
    listed = dict(iter(tiles.groupby("roi")))
    cubes = store.readers(listed)
    calibrations = [member.calibration for member in members if member.calibration]
    if len(calibrations) < len(members):
        calibrations = []
    with progress_bar("Predicting", len(tiles), progress) as advance:
        predicted = ensemble(
            members, store, tiles, runtime, overlap=overlap, batch_size=batch_size, advance=advance
        )
        with closing(predicted):
            for roi, rows in listed.items():
                own = islice(predicted, len(rows.drop_duplicates(["row", "col"])))
                outputs.write_cube(storage, cubes[roi].roi, rows, own, calibrations)
