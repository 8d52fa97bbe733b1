"""Predicting and scoring one model on one fold, unless the benchmark's folder has that score."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gffzarr.benchmarking.floors import FLOORS, Floor
from gffzarr.benchmarking.results import Trial, trial_key
from gffzarr.io import Storage
from gffzarr.models import Logistic
from gffzarr.prediction import Member, predict
from gffzarr.scoring import MASKS, PREDICTIONS, Report, evaluate
from gffzarr.store import Snapshot, digest
from gffzarr.training import Run, Settings, train

_log = logging.getLogger(__name__)


def floor_layers(mask: str) -> list[str]:
    return sorted({"floodmap", MASKS[mask].layer, *(floor.layer for floor in FLOORS.values())})


@dataclass(frozen=True)
class Fold:
    """One fold's test set, and the place where its trials are kept."""

    store: Snapshot
    storage: Storage
    fold: int
    rois: list[str]
    mask: str
    probability: bool
    skip_incomplete: bool
    progress: bool

    def floor(self, name: str, floor: Floor) -> Trial:
        key = trial_key(name, self.fold, 0)
        if kept := self._kept(key, None, False):
            return Trial(name, self.fold, 0, *kept)
        _log.info("%s, fold %d", name, self.fold)
        tiles = self.store.select(
            self.fold, "val", needs=floor_layers(self.mask), skip_incomplete=self.skip_incomplete
        )
        floor = floor.fitted(self.store, tiles, MASKS[self.mask])
        fitted = {f"threshold, {floor.unit}": floor.threshold} if floor.candidates else {}
        member = Member(floor, floor.spec, seen=frozenset(tiles["roi"]))
        return Trial(name, self.fold, 0, *self._scored(key, member, fitted, False, device="cpu"))

    def train(self, name: str, settings: Settings, seed: int) -> Run:
        _log.info("%s, fold %d, seed %d", name, self.fold, seed)
        place = self.storage.child(f"runs/{trial_key(name, self.fold, seed)}")
        return train(
            self.store,
            place.url,
            Settings.load(settings, fold=self.fold, seed=seed),
            storage_options=place.options or None,
            progress=self.progress,
        )

    def of_run(
        self,
        name: str,
        seed: int,
        run: Run,
        trust: str | None,
        days_hidden: Sequence[int],
        **options: Any,
    ) -> list[Trial]:
        """The run's trial as it was trained, and then one for each other number of days hidden."""
        trials: list[Trial] = []
        for days in dict.fromkeys([run.settings.issue_days_before, *days_hidden]):
            key = trial_key(name, self.fold, seed) + (f"-hidden-{days}" if trials else "")
            member = Member.of(run, [trust] if trust else None, days)
            fitted = member.model.channel_weights() if isinstance(member.model, Logistic) else {}
            scored = self._kept(key, member.weights, self.probability) or self._scored(
                key, member, fitted, self.probability, **options
            )
            trials.append(Trial(name, self.fold, seed, *scored))
        return trials

    def of_predictions(self, name: str, seed: int, place: Storage) -> Trial:
        """Score a user's own predictions, afresh each time, since they may have changed."""
        _log.info("%s, fold %d, seed %d", name, self.fold, seed)
        report = self._evaluate(place)
        report.save(self.storage, f"counts/{trial_key(name, self.fold, seed)}", {"origin": None})
        return Trial(name, self.fold, seed, report, {}, place)

    def _origin(self, key: str, weights: str | None, probability: bool) -> list[Any]:
        """All that a trial's counts depend on."""
        record = self.storage.read(f"predictions/{key}/{PREDICTIONS.key}")
        origin = [digest(record), weights, self.store.identity, self.mask, self.rois]
        return [*origin, "probability"] if probability else origin

    def _kept(
        self, key: str, weights: str | None, probability: bool
    ) -> tuple[Report, Mapping[str, float]] | None:
        try:
            report, about = Report.load(self.storage, f"counts/{key}")
            origin = self._origin(key, weights, probability)
        except FileNotFoundError:
            return None
        return (report, about["fitted"]) if about["origin"] == origin else None

    def _scored(
        self,
        key: str,
        member: Member,
        fitted: Mapping[str, float],
        probability: bool,
        **options: Any,
    ) -> tuple[Report, Mapping[str, float]]:
        place = self.storage.child(f"predictions/{key}")
        self.storage.delete([f"counts/{key}.parquet"])
        options |= {"probability": probability, "overwrite": True}
        predict(member, self.store, place.url, **self._scope(place), **options)
        report = self._evaluate(place)
        about = {"origin": self._origin(key, member.weights, probability), "fitted": dict(fitted)}
        report.save(self.storage, f"counts/{key}", about)
        return report, fitted

    def _evaluate(self, place: Storage) -> Report:
        wanted = None if self.probability else False
        return evaluate(
            self.store, place.url, mask=self.mask, probability=wanted, **self._scope(place)
        )

    def _scope(self, place: Storage) -> dict[str, Any]:
        return {
            "fold": self.fold,
            "split": "test",
            "rois": self.rois,
            "storage_options": place.options or None,
            "progress": self.progress,
        }
