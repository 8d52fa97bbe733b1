"""A training run's folder or bucket prefix.

run.json      settings, normalisation and data; written first
model.pt      the kept weights
resume.pt     everything needed to go on; written after model.pt, so a kill only repeats work
history.csv   a row an epoch, copied from resume.pt
tensorboard/  an event file for each save, written before resume.pt
"""

import io
import json
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import pandas as pd
import torch
from torch import nn

from gffzarr import models
from gffzarr.errors import InputError, StoreError
from gffzarr.io import Location, Storage
from gffzarr.models import Logistic
from gffzarr.store import RecordFile, digest
from gffzarr.training.settings import ADJUSTABLE, Settings

RECORD = RecordFile("run")
MODEL, HISTORY, RESUME = "model.pt", "history.csv", "resume.pt"
CHANNEL_WEIGHTS = "channel_weights.csv"


class Run:
    def __init__(self, storage: Storage, record: Mapping[str, Any]) -> None:
        self.storage, self.record = storage, record
        self.settings = Settings.recorded(record["settings"])

    def __repr__(self) -> str:
        return f"Run({str(self.storage)!r})"

    @classmethod
    def open(
        cls, url: Location | Storage, storage_options: Mapping[str, Any] | None = None
    ) -> Self:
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
            yield cls.begin(claimed, record)

    @classmethod
    def begin(cls, storage: Storage, record: Mapping[str, Any]) -> Self:
        """Start a run in an empty place, or take up the same run where it stopped."""
        record = json.loads(json.dumps(record))
        old = RECORD.read_before_writing(storage)
        # A run that failed before its first checkpoint holds no work to protect.
        if old and (storage.exists(RESUME) or storage.exists(MODEL)):
            _check_same(storage, cls(storage, old), cls(storage, record))
            if not storage.exists(RESUME) and storage.exists(HISTORY):
                raise StoreError(
                    f"The run at {storage} has no {RESUME} to go on from. Choose a new place."
                )
            record = {**old, "settings": record["settings"]}
        RECORD.write(storage, record)
        return cls(storage, record)

    @property
    def history(self) -> pd.DataFrame:
        """By epoch, from 1: losses, learning rate, speed, and whether its weights were kept."""
        try:
            return pd.read_csv(io.BytesIO(self.storage.read(HISTORY)), index_col="epoch")
        except FileNotFoundError:
            return pd.DataFrame()

    def model(self, trust: str | None = None) -> models.Baseline:
        """The kept weights, on the CPU and ready to predict.

        A run is only data, so a model that it names by import path is imported only if `trust`
        repeats that path.
        """
        return self.model_and_digest(trust)[0]

    def model_and_digest(self, trust: str | None = None) -> tuple[models.Baseline, str]:
        settings = self.settings
        if trust is None and settings.model not in models.NAMES:
            raise InputError(
                f"The run at {self.storage} needs the code {settings.model}. If you trust that "
                f"code, name it: `trust={settings.model!r}`."
            )
        if trust not in (None, settings.model):
            raise InputError(f"The run at {self.storage} holds {settings.model}, not {trust}.")
        try:
            data = self.storage.read(MODEL)
        except FileNotFoundError as error:
            raise StoreError(
                f"The run at {self.storage} has no {MODEL} yet. Run train again to finish an epoch."
            ) from error
        with torch.random.fork_rng(devices=[]):
            model = settings.build_model()
        self.load_weights(model, self._parse(MODEL, data), MODEL)
        return model.eval(), digest(data)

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
