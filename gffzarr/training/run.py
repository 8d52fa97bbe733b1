"""A training run's folder or bucket prefix.

run.json      settings, normalisation and data; written first
model.pt      the kept weights
resume.pt     everything needed to go on; written after model.pt, so a kill only repeats work
history.csv   a row an epoch, copied from resume.pt
tensorboard/  an event file for each save, written before resume.pt
module.pt     the whole module, in a run that `save_run` made; it has no resume.pt or history
"""

import io
import json
import logging
import pickle
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import pandas as pd
import torch
from torch import nn

import gffzarr
from gffzarr import models
from gffzarr.errors import InputError, StoreError, some
from gffzarr.io import Location, Storage
from gffzarr.models import Logistic
from gffzarr.store import RecordFile, digest
from gffzarr.training import pickled
from gffzarr.training.code import code_digests
from gffzarr.training.settings import ADJUSTABLE, Settings

RECORD, CALIBRATION = RecordFile("run"), RecordFile("calibration")
MODEL, HISTORY, RESUME = "model.pt", "history.csv", "resume.pt"
CHANNEL_WEIGHTS, MODULE = "channel_weights.csv", "module.pt"
# What `trust` must say before a saved module is loaded.
PICKLE = "pickle"
_log = logging.getLogger(__name__)


class Run:
    """A trained model in a folder or at a URL, with its `settings` and its `history`.

    `train` and `save_run` make one, and `Run.open` opens one that exists.
    """

    def __init__(self, storage: Storage, record: Mapping[str, Any]) -> None:
        self.storage, self.record = storage, record
        self.settings = Settings.recorded(record["settings"])

    def __repr__(self) -> str:
        return f"Run({str(self.storage)!r})"

    @classmethod
    def open(
        cls, url: Location | Storage, storage_options: Mapping[str, Any] | None = None
    ) -> Self:
        """Open a run that `train` or `save_run` wrote.

        Parameters
        ----------
        url : str or path
            The run's folder or URL.
        storage_options : dict, optional
            fsspec options, such as ``{"anon": True}`` for a public bucket.

        Returns
        -------
        Run
            Its weights are read only when `model` is called.

        Examples
        --------
        >>> gffzarr.training.Run.open(run.storage.url).settings.fold
        0
        """
        storage = url if isinstance(url, Storage) else Storage(url, storage_options)
        record = RECORD.read(storage)
        if record is None:
            raise StoreError(
                f"There is no run at {storage}: it has no {RECORD.key}. "
                "Check the path, or make one with `gffzarr train`."
            )
        return cls(storage, record)

    @classmethod
    @contextmanager
    def writing(
        cls, storage: Storage, record: Mapping[str, Any], model: nn.Module
    ) -> Iterator[Self]:
        """`begin` a run of `model`, and be its only writer for the block."""
        with RECORD.claim(storage) as (claimed, _):
            yield cls.begin(claimed, with_origin(record, model))

    @classmethod
    def begin(cls, storage: Storage, record: Mapping[str, Any]) -> Self:
        """Start a run in an empty place, or take up the same run where it stopped."""
        record = json.loads(json.dumps(record))
        old = RECORD.read_before_writing(storage)
        # A run that failed before its first checkpoint holds no work to protect.
        if old and (storage.exists(RESUME) or storage.exists(MODEL)):
            if "saved" in old:
                raise StoreError(f"The run at {storage} was made by save_run. Choose a new place.")
            _check_same(storage, cls(storage, old), cls(storage, record))
            if not storage.exists(RESUME) and any(map(storage.exists, (HISTORY, CALIBRATION.key))):
                raise StoreError(
                    f"The run at {storage} has no {RESUME} to go on from. Choose a new place."
                )
            record = {"code": record.get("code", {}), **old, "settings": record["settings"]}
        RECORD.write(storage, record)
        return cls(storage, record)

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch, from 1: losses, learning rate, speed, and whether it was `kept`."""
        try:
            return pd.read_csv(io.BytesIO(self.storage.read(HISTORY)), index_col="epoch")
        except FileNotFoundError:
            return pd.DataFrame()

    @property
    def seen(self) -> frozenset[str]:
        """The ROIs that the run, or one that it was fine-tuned from, trained or validated on."""
        parts = [*self.record["data"].values(), self.record.get("init_from") or {"rois": []}]
        return frozenset(roi for part in parts for roi in part["rois"])

    def model(self, trust: str | Collection[str] | None = None) -> Any:
        """The kept weights, on the CPU and ready to predict.

        A run is only data, so a model that it names by import path is imported only if `trust`
        repeats that path. A module that another process saved is loaded only with `trust="pickle"`.
        """
        return self.model_and_digest(trust)[0]

    def model_and_digest(self, trust: str | Collection[str] | None = None) -> tuple[Any, str]:
        """The model, and a checksum of its weights. It changes too if the model's code does."""
        model = self._saved_model(trust) if "saved" in self.record else self._built_model(trust)
        data = self._read(MODEL)
        self.load_weights(model, self._parse(MODEL, data), MODEL)
        # Two saved modules may have the same weights, or none.
        data += self.record.get("saved", {}).get("digest", "").encode()
        code = code_digests(model, self.settings.model)
        if changed := _changed(self.record.get("code", {}), code):
            _log.warning(
                "The code of the run at %s has changed since it was trained (%s), so its "
                "calibration and its earlier predictions no longer hold.",
                *(self.storage, some(changed, 3)),
            )
            data += json.dumps(code, sort_keys=True).encode()
        return model.eval(), digest(data)

    def _built_model(self, trust: str | Collection[str] | None) -> nn.Module:
        settings = self.settings
        if isinstance(trust, str) and trust != settings.model:
            raise InputError(f"The run at {self.storage} holds {settings.model}, not {trust}.")
        if settings.model not in (*models.NAMES, *_names(trust)):
            raise InputError(
                f"The run at {self.storage} needs the code {settings.model}. If you trust that "
                f"code, name it: `trust={settings.model!r}`."
            )
        with torch.random.fork_rng(devices=[]):
            return settings.build_model()

    def _saved_model(self, trust: str | Collection[str] | None) -> nn.Module:
        data = self._read(MODULE)
        if PICKLE not in _names(trust) and not pickled.was_made_here(data):
            raise InputError(
                f"The run at {self.storage} holds a pickled module, and loading that can run any "
                f"code. If you trust whoever saved it, say so: `trust={PICKLE!r}`."
            )
        module = pickled.loads(data, self.record["saved"]["python"], f"{self.storage}/{MODULE}")
        return pickled.SavedModel(module, self.settings.spec)

    def _read(self, key: str) -> bytes:
        try:
            return self.storage.read(key)
        except FileNotFoundError as error:
            remedy = (
                "Save it again" if "saved" in self.record else "Run train again to finish an epoch"
            )
            raise StoreError(f"The run at {self.storage} has no {key} yet. {remedy}.") from error

    def load_weights(self, model: nn.Module, state: Mapping[str, Any], key: str) -> None:
        try:
            model.load_state_dict(state["weights"])
        except (LookupError, RuntimeError, TypeError) as error:
            raise StoreError(
                f"{self.storage}/{key} does not fit the model that {RECORD.key} describes. "
                "Restore the file, or the code of your own model."
            ) from error

    def resume_state(self) -> dict[str, Any] | None:
        try:
            return self._parse(RESUME, self.storage.read(RESUME))
        except FileNotFoundError:
            return None

    def save(self, key: str, state: Mapping[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save(dict(state), buffer)
        self.storage.write(key, buffer.getvalue())

    def save_model(self, model: nn.Module, epoch: int) -> None:
        weights = {name: value.cpu() for name, value in model.state_dict().items()}
        self.save(MODEL, {"weights": weights, "epoch": epoch})
        if isinstance(model, Logistic):
            table = pd.Series(model.channel_weights(), name="weight").rename_axis("band")
            self.storage.write(CHANNEL_WEIGHTS, table.to_csv().encode())

    def save_history(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self.storage.write(HISTORY, pd.DataFrame(rows).to_csv(index=False).encode())

    def _parse(self, key: str, data: bytes) -> dict[str, Any]:
        try:
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError, ValueError) as error:
            raise StoreError(
                f"{self.storage}/{key} is damaged, or holds more than tensors and plain values. "
                "Restore it, or train again in a new place."
            ) from error


def _names(trust: str | Collection[str] | None) -> Collection[str]:
    return [trust] if isinstance(trust, str) else trust or ()


def with_origin(record: Mapping[str, Any], model: nn.Module) -> dict[str, Any]:
    """A run's record, with gffzarr's version and checksums of the code of a user's model."""
    code = code_digests(model, record["settings"]["model"])
    return {**record, "gffzarr": gffzarr.__version__, "code": code}


def _changed(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """What differs between two sets of checksums. Code that either could not find is no change."""
    differing = [name for name in then.keys() & now.keys() if then[name] != now[name]]
    # A new or removed method changes a class too, as by overriding `forward`.
    classes = {name.rpartition(".")[0] for name in then} & {n.rpartition(".")[0] for n in now}
    added = [n for n in then.keys() ^ now.keys() if n.removesuffix(".forward") in classes]
    return sorted([*differing, *added])


def _check_same(storage: Storage, old: Run, new: Run) -> None:
    was, now = old.settings.model_dump(), new.settings.model_dump()
    if changes := [
        f"{name} {was[name]!r}, not {now[name]!r}"
        for name in now
        if name not in ADJUSTABLE and was[name] != now[name]
    ]:
        raise InputError(
            f"The run at {storage} has other settings ({'; '.join(changes)}). "
            "Repeat them to resume it, or choose a new place."
        )
    if changed := _changed(old.record.get("code", {}), new.record.get("code", {})):
        raise InputError(
            f"The run at {storage} was trained with other code ({some(changed, 3)}). "
            "Restore that code to resume it, or choose a new place."
        )
    if (done := len(old.history)) > new.settings.epochs:
        raise InputError(
            f"The run at {storage} has finished {done} epochs, more than {new.settings.epochs}. "
            f"Ask for {done} or more, or choose a new place."
        )
    if any(old.record[key] != new.record[key] for key in ("tile_sets", "normalisation")):
        raise InputError(
            f"The run at {storage} was trained on other data, from store {old.record['store']}. "
            "Give that store to resume it, or choose a new place."
        )
