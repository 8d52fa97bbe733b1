"""The training loop, whose whole state can be saved after any step."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gffzarr.errors import GffError
from gffzarr.models import Baseline
from gffzarr.scoring import metrics
from gffzarr.stream import Loader
from gffzarr.training.impossible import ImpossibleValues
from gffzarr.training.loss import mean_loss
from gffzarr.training.monitor import Logger, Meter, TensorBoardLog, describe_speed, epoch_bar
from gffzarr.training.optimising import Schedule, group_state, restore_optimiser
from gffzarr.training.ranks import Ranks
from gffzarr.training.run import RESUME, Run
from gffzarr.training.runtime import Runtime
from gffzarr.training.settings import Settings
from gffzarr.training.stepping import Stepper

_log = logging.getLogger(__name__)
# Reading the loss makes the host wait for a GPU, so it is not read at every step.
_REPORT_STEPS = 100


class Trainer:
    """Fits a model into a run. `step` and `terms` count within the epoch, `all_steps` over the run.

    A step is one update of the weights, so a batch of `training` holds all that it accumulates.
    """

    def __init__(
        self,
        model: Baseline,
        settings: Settings,
        runtime: Runtime,
        ranks: Ranks,
        training: Loader,
        validation: Loader,
    ) -> None:
        self.settings, self.runtime, self.ranks = settings, runtime, ranks
        self.model, self.training, self.validation = model, training, validation
        self.stepper = Stepper(model, settings, runtime, ranks, settings.epochs * len(training))
        self.schedule = Schedule(self.stepper.optimiser, settings, len(training))
        tiles = training.reader.store.tiles
        self.impossible: ImpossibleValues | None = ImpossibleValues(
            tiles, model.spec, runtime.device, ranks
        )
        self.history: list[dict[str, Any]] = []
        self.all_steps = 0
        self._start_epoch()

    def fit(self, run: Run, progress: bool = False, log: Logger | None = None) -> None:
        """Train from the run's last save, if it has one, to its last epoch."""
        self.run, self._logger = run, log if self.ranks.leads else None
        if state := self.ranks.from_leader(run.resume_state() if self.ranks.leads else None):
            self._restore(state)
        self.board = TensorBoardLog(run.storage, self.all_steps)
        if len(self.history) >= self.settings.epochs:
            self._say(f"The run at {self.run.storage} has finished already.")
        elif self.stepper.compiles:
            self._say("Compiling the model: the first steps take a minute or more.")
        with self.stepper.tuned():
            while len(self.history) < self.settings.epochs:
                self._epoch(progress and self.ranks.leads)
        # No rank returns before the last files are written.
        self.ranks.from_leader(None)

    def _say(self, text: str) -> None:
        if self.ranks.leads:
            _log.info("%s", text)

    def _report(self, group: str, scalars: Mapping[str, float]) -> None:
        named = {f"{group}/{name}": value for name, value in scalars.items()}
        self.board.add(self.all_steps, named)
        if self._logger:
            self._logger(named, self.all_steps)

    @property
    def _label(self) -> str:
        return f"Epoch {len(self.history) + 1}/{self.settings.epochs}"

    def _start_epoch(self) -> None:
        self.step = 0
        shape = (2, len(self.stepper.loss.parts))
        self.terms = torch.zeros(shape, dtype=torch.float64, device=self.runtime.device)
        self.training.set_epoch(len(self.history))

    def _epoch(self, progress: bool) -> None:
        label, steps = self._label, len(self.training) + len(self.validation)
        with epoch_bar(label, self.step, steps, progress) as advance:
            row: dict[str, Any] = {"epoch": len(self.history) + 1, **self._train(advance)}
            row |= self._validate(advance)
        # Later epochs read the same tiles.
        self.impossible = None
        row["kept"] = self._is_best(row)
        if row["kept"] and self.ranks.leads:
            self.run.save_model(self.model, row["epoch"])
        self.history.append(row)
        self.schedule.after_epoch(row)
        self._report("epoch", {key: row[key] for key in row if key not in ("epoch", "kept")})
        self._start_epoch()
        self._save()
        if self.ranks.leads:
            self.run.save_history(self.history)
        self._say(
            f"{label}: loss {row['train_loss']:.4f}, validation {row['val_loss']:.4f}"
            f", F1 {row['val_f1']:.3f}{' (kept)' if row['kept'] else ''}, {describe_speed(row)}"
        )

    def _is_best(self, row: Mapping[str, Any]) -> bool:
        if self.settings.keep == "f1":
            return all(row["val_f1"] > earlier["val_f1"] for earlier in self.history)
        if self.settings.keep == "best":
            return all(row["val_loss"] < earlier["val_loss"] for earlier in self.history)
        return True

    def _train(self, advance: Callable[[str], None]) -> dict[str, float]:
        settings, epoch, last = self.settings, len(self.history), len(self.training)
        self.model.train()
        meter, reported = Meter(self.runtime.device, self.ranks.count), self.terms.clone()
        for batch in meter.watch(self.training):
            if self.impossible:
                self.impossible.note(batch)
            # Reseed at each step, so that a resumed run draws the same numbers.
            self.runtime.seed(settings.seed, epoch, self.step, self.ranks.rank)
            rate = float(self.stepper.optimiser.param_groups[0]["lr"])
            self.terms += self.stepper.train(batch)
            self.schedule.after_step()
            self.step, self.all_steps = self.step + 1, self.all_steps + 1
            # The last step is saved with its validation, as the start of the next epoch.
            saving = self.step % settings.checkpoint_steps == 0 and self.step < last
            if saving or self.step % _REPORT_STEPS == 0 or self.step == last:
                loss = self._finite(self.terms - reported)
                self._report("train", {"loss": loss, "learning_rate": rate, **meter.rates()})
                reported = self.terms.clone()
            speed = describe_speed(meter.rates())
            if saving:
                self._save()
                self._say(f"{self._label}: saved at step {self.step} of {last}, {speed}")
            advance(speed)
        return {"learning_rate": rate, "train_loss": self._finite(self.terms), **meter.rates()}

    def _validate(self, advance: Callable[[str], None]) -> dict[str, float]:
        """The loss and F1 on validation. Each tile counts once, whatever the number of ranks."""
        self.ranks.share_buffers(self.model)
        self.model.eval()
        terms = torch.zeros_like(self.terms)
        counts = torch.zeros(4, dtype=torch.int64, device=self.runtime.device)
        for batch in self.validation:
            if self.impossible:
                self.impossible.note(batch)
            own_terms, own_counts = self.stepper.evaluate(batch)
            terms, counts = terms + own_terms, counts + own_counts
            advance("validating")
        loss = self._finite(self.ranks.sum(terms))
        # F1 is undefined only if a class is in neither the labels nor the forecast: no mistake.
        f1 = metrics(*self.ranks.sum(counts).tolist())["f1"]
        return {"val_loss": loss, "val_f1": 1.0 if f1 is None else f1}

    def _finite(self, terms: Tensor) -> float:
        """The mean loss, unless the inputs or the loss show that training has gone wrong."""
        if self.impossible:
            self.impossible.refuse()
        loss = float(mean_loss(*terms))
        if not math.isfinite(loss):
            raise GffError(
                f"Training diverged in epoch {len(self.history) + 1}: the loss is {loss}. "
                "Start a new run with a lower learning_rate, or with precision float32."
            )
        return loss

    def _save(self) -> None:
        if not self.ranks.leads:
            return
        self.board.flush(self.all_steps)
        optimiser = self.stepper.optimiser.state_dict()
        state = {
            "weights": self.model.state_dict(),
            "moments": optimiser["state"],
            "groups": group_state(optimiser),
            "history": self.history,
            "step": self.step,
            "all_steps": self.all_steps,
            "terms": self.terms,
        }
        self.run.save(RESUME, state)

    def _restore(self, state: Mapping[str, Any]) -> None:
        self.run.load_weights(self.model, state, RESUME)
        restore_optimiser(self.stepper.optimiser, state["moments"], state.get("groups", ()))
        self.history, self.step, self.all_steps = (
            state[key] for key in ("history", "step", "all_steps")
        )
        self.terms = state["terms"].to(self.runtime.device).view(2, -1)
        self.schedule.replay(self.history, self.all_steps)
        position = {"epoch": len(self.history), "position": self.step}
        self.training.load_state_dict(self.training.state_dict() | position)
        if self.history and self.ranks.leads:
            self.run.save_history(self.history)
        if len(self.history) < self.settings.epochs:
            self._say(f"Resuming epoch {len(self.history) + 1} after step {self.step}.")
