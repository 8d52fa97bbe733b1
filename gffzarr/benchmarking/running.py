"""`benchmark`: models × folds × seeds, and the floors, all on the same test sets."""

import io
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from gffzarr import models as zoo
from gffzarr.benchmarking import paper, tables
from gffzarr.benchmarking.floors import FLOORS, Floor
from gffzarr.benchmarking.results import Results, Trial, trial_key
from gffzarr.errors import InputError, check_known
from gffzarr.io import Location, Storage
from gffzarr.models import Logistic
from gffzarr.prediction import predict
from gffzarr.schema import DEFAULT_INPUTS, PARTITIONS
from gffzarr.scoring import MASKS, PREDICTIONS, Report, evaluate
from gffzarr.store import RecordFile, Snapshot, digest
from gffzarr.training import ADJUSTABLE, MODEL, Run, Runtime, Settings, SettingsSource, train

BENCHMARK = RecordFile("benchmark")
MOST_SEEDS = 100
GLOFAS = "utae-glofas"
_GLOFAS_SETTINGS = {"inputs": (*DEFAULT_INPUTS[:5], "glofas", *DEFAULT_INPUTS[5:])}
_log = logging.getLogger(__name__)

Models = Sequence[Location] | Mapping[str, SettingsSource]


def benchmark(
    store: Location | Snapshot,
    out: Location,
    models: Models | None = None,
    folds: Iterable[int] = range(PARTITIONS),
    seeds: int = 1,
    *,
    mask: str = "worldcover",
    skip_incomplete: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    **overrides: Any,
) -> Results:
    """Train, predict and score each model on each fold, and write the tables. It resumes.

    `models` lists names, import paths and settings files, or maps names to settings; by default
    it is the paper's rows. Keywords override single settings of every model.
    """
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError("benchmark runs in one process; start it without torchrun.")
    if seeds not in range(1, MOST_SEEDS + 1):
        raise InputError(f"seeds is a whole number from 1 to {MOST_SEEDS}, not {seeds!r}.")
    if "fold" in overrides or "model" in overrides:
        raise InputError("Choose folds and models with `folds=` and `models=`.")
    if not (folds := sorted(set(folds))):
        raise InputError("Name at least one fold.")
    check_known("mask", [mask], MASKS)
    store = Snapshot.open(store, storage_options)
    by_name = _named_settings(_papers_rows(store) if models is None else models, overrides)
    if skip_incomplete:
        by_name = {name: Settings.load(s, skip_incomplete=True) for name, s in by_name.items()}
    tests = _test_sets(store, by_name, folds, mask, skip_incomplete)
    storage = store.storage.beside(out, storage_options)
    BENCHMARK.read_before_writing(storage)
    BENCHMARK.write(storage, {})

    trials = []
    for fold in folds:
        on_fold = _Fold(store, storage, fold, tests[fold], mask, skip_incomplete, progress)
        trials += [on_fold.floor(name, floor) for name, floor in FLOORS.items()]
        for name, settings in by_name.items():
            for seed in range(settings.seed, settings.seed + seeds):
                trials.append(on_fold.model(name, Settings.load(settings, fold=fold, seed=seed)))
    results = Results(trials, {name: _changes(s) for name, s in by_name.items()})
    _publish(store, storage, results)
    return results


def _papers_rows(store: Snapshot) -> list[str]:
    rois = [roi for fold in range(PARTITIONS) for roi in store.split_rois(fold, "test")]
    if lacking := store.lacking(["glofas"], rois):
        _log.info("Leaving out %s, since %d ROIs lack GloFAS.", GLOFAS, len(lacking))
    return [name for name in paper.TITLES if name != GLOFAS or not lacking]


def _named_settings(models: Models, overrides: Mapping[str, Any]) -> dict[str, Settings]:
    """Settings by a name that is safe as a folder and as a spreadsheet's cell."""
    if isinstance(models, str | os.PathLike):
        models = [models]
    by_name: dict[str, Settings] = {}
    for title, source in models.items() if isinstance(models, Mapping) else map(_named, models):
        name = re.sub(r"[^\w.-]+", "-", title).strip("-._")[:100] or "model"
        if name.casefold() in map(str.casefold, (*by_name, *FLOORS)):
            raise InputError(f"Two models would be called {name}. Rename or drop one.")
        settings = Settings.load(source)
        shared = {
            k: v for k, v in overrides.items() if k != "sizes" or settings.model != "logistic"
        }
        by_name[name] = Settings.load(settings, **shared)
    if not by_name:
        raise InputError("Name at least one model.")
    return by_name


def _named(given: Location) -> tuple[str, SettingsSource]:
    if not isinstance(given, str) or given.lower().endswith((".yaml", ".yml")):
        return Path(given).stem, given
    return given, _GLOFAS_SETTINGS if given == GLOFAS else {"model": given}


def _changes(settings: Settings) -> dict[str, Any]:
    """How settings differ from those of the nearest row of the paper."""
    model = settings.model if settings.model in zoo.NAMES else "utae"
    glofas = model == "utae" and "glofas" in settings.inputs
    papers = Settings.load(_GLOFAS_SETTINGS if glofas else {"model": model}).model_dump()
    neutral = {*ADJUSTABLE, "fold", "seed"} - {"epochs"}
    return {k: v for k, v in settings.model_dump().items() if k not in neutral and v != papers[k]}


def _test_sets(
    store: Snapshot, by_name: Mapping[str, Settings], folds: Sequence[int], mask: str, skip: bool
) -> dict[int, list[str]]:
    """Each fold's ROIs that every model can predict. What would fail later fails here."""
    needs = {*_floor_layers(mask)}
    for settings in by_name.values():
        Runtime.choose(settings.device, settings.precision)
        inputs = settings.build_model().spec.inputs
        needs.update(inputs)
        for fold, split in ((fold, split) for fold in folds for split in ("train", "val")):
            if not settings.skip_incomplete:
                layers, built = (*inputs, "floodmap"), settings.include_built
                store.select(fold, split, needs=layers, include_built=built)
    for fold in folds:
        store.select(fold, "val", needs=_floor_layers(mask), skip_incomplete=skip)
    chosen = {f: store.select(f, "test", needs=sorted(needs), skip_incomplete=skip) for f in folds}
    return {fold: sorted(tiles["roi"].unique()) for fold, tiles in chosen.items()}


def _floor_layers(mask: str) -> list[str]:
    return sorted({"floodmap", MASKS[mask].layer, *(floor.layer for floor in FLOORS.values())})


@dataclass(frozen=True)
class _Fold:
    """One fold's test set, and the place where its trials are kept."""

    store: Snapshot
    storage: Storage
    fold: int
    rois: list[str]
    mask: str
    skip_incomplete: bool
    progress: bool

    def model(self, name: str, settings: Settings) -> Trial:
        _log.info("%s, fold %d, seed %d", name, self.fold, settings.seed)
        place = self.storage.child(f"runs/{trial_key(name, self.fold, settings.seed)}")
        run = train(
            self.store,
            place.url,
            settings,
            storage_options=place.options or None,
            progress=self.progress,
        )
        weights = digest(run.storage.read(MODEL))
        if kept := self._kept(name, settings.seed, weights):
            return kept
        model = run.model(trust=settings.model)
        fitted = model.channel_weights() if isinstance(model, Logistic) else {}
        options = settings.model_dump(include={"batch_size", "device", "precision"})
        return self._scored(
            name, settings.seed, weights, fitted, run, trust=settings.model, **options
        )

    def floor(self, name: str, floor: Floor) -> Trial:
        if kept := self._kept(name, 0, None):
            return kept
        _log.info("%s, fold %d", name, self.fold)
        tiles = self.store.select(
            self.fold, "val", needs=_floor_layers(self.mask), skip_incomplete=self.skip_incomplete
        )
        floor = floor.fitted(self.store, tiles, MASKS[self.mask])
        fitted = {f"threshold, {floor.unit}": floor.threshold} if floor.candidates else {}
        return self._scored(name, 0, None, fitted, floor, device="cpu")

    def _origin(self, key: str, weights: str | None) -> list[Any]:
        """All that a trial's counts depend on."""
        record = self.storage.read(f"predictions/{key}/{PREDICTIONS.key}")
        return [digest(record), weights, self.store.identity, self.mask, self.rois]

    def _kept(self, name: str, seed: int, weights: str | None) -> Trial | None:
        key = trial_key(name, self.fold, seed)
        try:
            counts = pd.read_parquet(io.BytesIO(self.storage.read(f"counts/{key}.parquet")))
            origin = self._origin(key, weights)
        except FileNotFoundError:
            return None
        about, counts.attrs = counts.attrs, {}
        if about["origin"] != origin:
            return None
        return Trial(name, self.fold, seed, Report(counts, about["scored"]), about["fitted"])

    def _scored(
        self,
        name: str,
        seed: int,
        weights: str | None,
        fitted: Mapping[str, float],
        model: Run | Floor,
        **options: Any,
    ) -> Trial:
        key = trial_key(name, self.fold, seed)
        place = self.storage.child(f"predictions/{key}")
        shared: dict[str, Any] = {
            "fold": self.fold,
            "rois": self.rois,
            "storage_options": place.options or None,
            "progress": self.progress,
        }
        self.storage.delete([f"counts/{key}.parquet"])
        predict(
            model, self.store, place.url, probability=False, overwrite=True, **shared, **options
        )
        report = evaluate(self.store, place.url, mask=self.mask, **shared)
        counts = report.counts.reset_index(drop=True)
        origin = self._origin(key, weights)
        counts.attrs = {"origin": origin, "scored": report["scored"], "fitted": dict(fitted)}
        self.storage.write(f"counts/{key}.parquet", counts.to_parquet())
        return Trial(name, self.fold, seed, report, fitted)


def _publish(store: Snapshot, storage: Storage, results: Results) -> None:
    from gffzarr.benchmarking.report import html

    for key, text in {
        "scores.csv": results.scores.to_csv(index=False),
        "differences.csv": results.differences.to_csv(index=False),
        "tables.csv": results.summary.to_csv(),
        "tables.md": tables.markdown(results),
        "tables.tex": tables.latex(results),
        "report.html": html(store, storage, results),
    }.items():
        storage.write(key, text.encode())
