"""`benchmark`: models × folds × seeds, and the floors, all on the same test sets."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from gffzarr.benchmarking import paper
from gffzarr.benchmarking.entries import (
    GLOFAS,
    MOST_SEEDS,
    Entry,
    Finished,
    Models,
    changes,
    named_entries,
)
from gffzarr.benchmarking.floors import FLOORS
from gffzarr.benchmarking.publishing import publish
from gffzarr.benchmarking.results import Results, Trial
from gffzarr.benchmarking.trials import Fold, floor_layers
from gffzarr.errors import InputError, check_known, checks_keywords, some
from gffzarr.io import Location, Storage
from gffzarr.schema import PARTITIONS, SampleSpec
from gffzarr.scoring import MASKS, STRATA, open_predictions
from gffzarr.store import RecordFile, Snapshot
from gffzarr.training import UNSET, Run, Runtime, Settings, given_settings, spec_of

BENCHMARK = RecordFile("benchmark")
_log = logging.getLogger(__name__)

# From a path or URL to its place, with the benchmark's storage options.
Opener = Callable[[str], Storage]


@checks_keywords
def benchmark(
    store: Location | Snapshot,
    out: Location,
    models: Models | None = None,
    folds: Iterable[int] = range(PARTITIONS),
    seeds: int = 1,
    *,
    mask: str = "worldcover",
    days_hidden: Iterable[int] = (),
    probability: bool = True,
    skip_incomplete: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    inputs: Sequence[str] = UNSET,
    days: int = UNSET,
    epochs: int = UNSET,
    batch_size: int = UNSET,
    learning_rate: float = UNSET,
    device: str = UNSET,
    **overrides: Any,
) -> Results:
    """Train, predict and score each model on each fold, and write the tables. A rerun resumes.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.
    out : str or path
        The folder or URL for the runs, the predictions and the report.
    models : optional
        A list of names, recipes, import paths and settings files, or a dict from names to settings.
        By default, the paper's models. A model that was trained elsewhere is given as ``{"runs":
        "mine/fold-{fold}-seed-{seed}"}``, or as ``{"predictions": ...}`` for cubes or GeoTIFFs.
        Beside either, "seeds" may list its seeds, and "trust" is as for `predict`.
    folds : list of int
        The folds to use. By default, all five.
    seeds : int
        How many times to train each model on each fold, with a new seed each time.
    mask : str
        The map of permanent water that is left out of the scores: "worldcover" or "jrc".
    days_hidden : list of int
        Also score each run with each of these numbers of days hidden, as a forecast that far ahead.
    probability : bool
        Whether to write and score probabilities as well as classes.
    skip_incomplete : bool
        Leave out ROIs that lack a layer, which are otherwise an error.
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.
    progress : bool
        Whether to show progress.
    inputs, days, epochs, batch_size, learning_rate, device
        As for `train`. Each overrides that setting of every model.
    **overrides
        Any other setting that `train` takes as a keyword, for every model.

    Returns
    -------
    Results
        The scores of every model and fold. Printing it gives the tables.

    Examples
    --------
    >>> results = gffzarr.benchmark(
    ...     store, "benchmark", ["logistic"], folds=[0], inputs=["hand"], epochs=1
    ... )
    >>> results.models[0]
    'logistic'
    """
    overrides |= given_settings(
        {
            "inputs": inputs,
            "days": days,
            "epochs": epochs,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
            "device": device,
        }
    )
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError("benchmark runs in one process; start it without torchrun.")
    if seeds not in range(1, MOST_SEEDS + 1):
        raise InputError(f"seeds is a whole number from 1 to {MOST_SEEDS}, not {seeds!r}.")
    if "fold" in overrides or "model" in overrides:
        raise InputError("Choose folds and models with `folds=` and `models=`.")
    if not (folds := sorted(set(folds))):
        raise InputError("Name at least one fold.")
    check_known("mask", [mask], MASKS)
    hidden = sorted({int(SampleSpec(issue_days_before=n).issue_days_before) for n in days_hidden})
    store = Snapshot.open(store, storage_options)
    overrides |= {"skip_incomplete": True} if skip_incomplete else {}
    entries = named_entries(_papers_rows(store) if models is None else models, seeds, overrides)
    shared = Settings.load(**{k: v for k, v in overrides.items() if k != "sizes"})
    Runtime.choose(shared.device, shared.precision)
    opener = partial(store.storage.beside, options=storage_options)
    tests = {fold: _test_set(store, opener, entries, fold, mask, skip_incomplete) for fold in folds}

    with BENCHMARK.claim(opener(out)) as (storage, _):
        BENCHMARK.write(storage, {})
        on_folds = [
            Fold(store, storage, fold, rois, mask, probability, skip_incomplete, progress)
            for fold, rois in tests.items()
        ]
        floors = [[fold.floor(name, floor) for name, floor in FLOORS.items()] for fold in on_folds]
        if not any(trial.report[name] for own in floors for trial in own for name in STRATA):
            raise InputError(
                f"The test ROIs of fold {some(folds)} have no labelled pixel outside permanent "
                "water, so there is nothing to score. Check the labels, or choose other folds."
            )
        trials, earlier = [], []
        for fold, own in zip(on_folds, floors, strict=True):
            trials += own
            for name, entry in entries.items():
                for first, *others in _trials(fold, name, entry, opener, seeds, hidden, shared):
                    trials.append(first)
                    earlier += others
        results = Results(trials, {name: changes(e) for name, e in entries.items()}, earlier)
        publish(store, storage, results)
    return results


def _papers_rows(store: Snapshot) -> list[str]:
    rois = [roi for fold in range(PARTITIONS) for roi in store.split_rois(fold, "test")]
    if lacking := store.lacking(["glofas"], rois):
        _log.info("Leaving out %s, since %d ROIs lack GloFAS.", GLOFAS, len(lacking))
    return [name for name in paper.TITLES if name != GLOFAS or not lacking]


def _trials(
    fold: Fold,
    name: str,
    entry: Entry,
    opener: Opener,
    seeds: int,
    days_hidden: Sequence[int],
    shared: Settings,
) -> Iterator[list[Trial]]:
    """For each seed, a model's trial followed by those with other days hidden."""
    settings = entry if isinstance(entry, Settings) else shared
    options = settings.model_dump(include={"batch_size", "device", "precision"})
    if isinstance(entry, Settings):
        for seed in range(entry.seed, entry.seed + seeds):
            run = fold.train(name, entry, seed)
            yield fold.of_run(name, seed, run, entry.model, days_hidden, **options)
        return
    for seed in entry.seeds:
        place = opener(entry.place(fold.fold, seed))
        if entry.kind == "runs":
            yield fold.of_run(name, seed, Run.open(place), entry.trust, days_hidden, **options)
        else:
            yield [fold.of_predictions(name, seed, place)]


def _test_set(
    store: Snapshot, opener: Opener, entries: Mapping[str, Entry], fold: int, mask: str, skip: bool
) -> list[str]:
    """A fold's ROIs that every model can predict. What would fail later fails here."""
    needs, predictions = {*floor_layers(mask)}, []
    for entry in entries.values():
        if isinstance(entry, Settings):
            needs.update(_inputs_to_train(store, entry, fold))
            continue
        places = [opener(entry.place(fold, seed)) for seed in entry.seeds]
        if entry.kind == "runs":
            needs.update(name for place in places for name in _inputs_of_run(place, entry, fold))
        else:
            predictions += places
    store.select(fold, "val", needs=floor_layers(mask), skip_incomplete=skip)
    tiles = store.select(fold, "test", needs=sorted(needs), skip_incomplete=skip)
    rois = sorted(tiles["roi"].unique())
    for place in predictions:
        rois = _predicted(place, rois, fold, skip)
    return rois


def _inputs_to_train(store: Snapshot, settings: Settings, fold: int) -> tuple[str, ...]:
    Runtime.choose(settings.device, settings.precision)
    if settings.init_from and "inputs" not in settings.model_fields_set:
        # They are those of the run that it starts from, which `train` checks.
        return ()
    inputs = settings.build_model().spec.inputs
    for split in () if settings.skip_incomplete else ("train", "val"):
        store.select(fold, split, needs=(*inputs, "floodmap"), include_built=settings.include_built)
    return inputs


def _inputs_of_run(place: Storage, entry: Finished, fold: int) -> tuple[str, ...]:
    run = Run.open(place)
    _check_fold(place, run.settings.fold, fold)
    return spec_of(run.model([entry.trust] if entry.trust else None)).inputs


def _predicted(place: Storage, rois: list[str], fold: int, skip: bool) -> list[str]:
    """Those of `rois` that finished predictions cover."""
    predictions = open_predictions(place)
    if predictions.provenance.split != "all":
        _check_fold(place, predictions.provenance.fold, fold)
    lacking = predictions.lacks(rois)
    if lacking and (not skip or len(lacking) == len(rois)):
        remedy = "" if len(lacking) == len(rois) else ", or go on with `skip_incomplete=True`"
        raise InputError(
            f"{place} has no prediction for {len(lacking)} of the {len(rois)} test ROIs of fold "
            f"{fold}: {some(lacking, 3)}. Check the path and `folds=`{remedy}."
        )
    return [roi for roi in rois if roi not in lacking]


def _check_fold(place: Storage, own: int | None, fold: int) -> None:
    if own not in (None, fold):
        raise InputError(
            f"{place} is of fold {own}, so it cannot be scored on fold {fold}. Put {{fold}} in "
            "its path, or choose `folds=`."
        )
