"""The training loop, whose whole state can be saved after any step."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gffzarr.errors import GffError
from gffzarr.stream import Loader
from gffzarr.training.loss import mean_loss
from gffzarr.training.monitor import Meter, TensorBoardLog, describe_speed, epoch_bar
from gffzarr.training.ranks import Ranks
from gffzarr.training.run import RESUME, Run
from gffzarr.training.runtime import Runtime
from gffzarr.training.stepping import Stepper

_log = logging.getLogger(__name__)
# Reading the loss makes the host wait for a GPU, so it is not read at every step.
_REPORT_STEPS = 100


class Trainer:
    """`step` and `terms` count within the epoch; `all_steps` counts over the run."""

    def __init__(
        self,
        run: Run,
        model: nn.Module,
        runtime: Runtime,
        ranks: Ranks,
        training: Loader,
        validation: Loader,
    ) -> None:
        self.run, self.settings, self.runtime, self.ranks = run, run.settings, runtime, ranks
        self.model, self.training, self.validation = model, training, validation
        steps = self.settings.epochs * len(training)
        self.stepper = Stepper(model, self.settings, runtime, ranks, steps)
        self.history: list[dict[str, Any]] = []
        self.all_steps = 0
        self._start_epoch()
        if state := ranks.from_leader(run.resume_state() if ranks.leads else None):
            self._restore(state)
        self.board = TensorBoardLog(run.storage, self.all_steps)

    def fit(self, progress: bool = False) -> None:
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

    @property
    def _label(self) -> str:
        return f"Epoch {len(self.history) + 1}/{self.settings.epochs}"

    def _start_epoch(self) -> None:
        self.step = 0
        self.terms = torch.zeros(2, dtype=torch.float64, device=self.runtime.device)
        self.training.set_epoch(len(self.history))

    def _epoch(self, progress: bool) -> None:
        label, steps = self._label, len(self.training) + len(self.validation)
        with epoch_bar(label, self.step, steps, progress) as advance:
            row: dict[str, Any] = {"epoch": len(self.history) + 1, **self._train(advance)}
            row["val_loss"] = self._validate(advance)
        best = min((earlier["val_loss"] for earlier in self.history), default=math.inf)
        row["kept"] = self.settings.keep == "last" or row["val_loss"] < best
        if row["kept"] and self.ranks.leads:
            self.run.save_model(self.model, row["epoch"])
        self.history.append(row)
        self.board.add(
            self.all_steps, {f"epoch/{key}": row[key] for key in row.keys() - {"epoch", "kept"}}
        )
        self._start_epoch()
        self._save()
        if self.ranks.leads:
            self.run.save_history(self.history)
        self._say(
            f"{label}: loss {row['train_loss']:.4f}, validation {row['val_loss']:.4f}"
            f"{' (kept)' * row['kept']}, {describe_speed(row)}"
        )

    def _train(self, advance: Callable[[str], None]) -> dict[str, float]:
        settings, epoch, last = self.settings, len(self.history), len(self.training)
        rate = settings.learning_rate * settings.learning_rate_decay**epoch
        for group in self.stepper.optimiser.param_groups:
            group["lr"] = rate
        self.model.train()
        meter, reported = Meter(self.runtime.device, self.ranks.count), self.terms.clone()
        for batch in meter.watch(self.training):
            # Chance is a function of the position, so there is no random state to save.
            self.runtime.seed(settings.seed, epoch, self.step, self.ranks.rank)
            self.terms += self.stepper.train(batch)
            self.step, self.all_steps = self.step + 1, self.all_steps + 1
            # The last step is saved with its validation, as the start of the next epoch.
            saving = self.step % settings.checkpoint_steps == 0 and self.step < last
            if saving or self.step % _REPORT_STEPS == 0 or self.step == last:
                scalars = {"loss": self._finite(self.terms - reported), **meter.rates()}
                self.board.add(self.all_steps, {f"train/{k}": v for k, v in scalars.items()})
                reported = self.terms.clone()
            speed = describe_speed(meter.rates())
            if saving:
                self._save()
                self._say(f"{self._label}: saved at step {self.step} of {last}, {speed}")
            advance(speed)
        return {"learning_rate": rate, "train_loss": self._finite(self.terms), **meter.rates()}

    def _validate(self, advance: Callable[[str], None]) -> float:
        """Each tile counts once, whatever the number of ranks."""
        self.ranks.share_buffers(self.model)
        self.model.eval()
        terms = torch.zeros_like(self.terms)
        for batch in self.validation:
            terms += self.stepper.evaluate(batch)
            advance("validating")
        return self._finite(self.ranks.sum(terms))

    def _finite(self, terms: Tensor) -> float:
        loss = float(mean_loss(terms))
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
        state = {
            "weights": self.model.state_dict(),
            "moments": self.stepper.optimiser.state_dict()["state"],
            "history": self.history,
            "step": self.step,
            "all_steps": self.all_steps,
            "terms": self.terms,
        }
        self.run.save(RESUME, state)

    def _restore(self, state: Mapping[str, Any]) -> None:
        self.run.load_weights(self.model, state, RESUME)
        self.stepper.load_moments(state["moments"])
        self.history, self.step, self.all_steps = (
            state[key] for key in ("history", "step", "all_steps")
        )
        self.terms = state["terms"].to(self.runtime.device)
        position = {"epoch": len(self.history), "position": self.step}
        self.training.load_state_dict(self.training.state_dict() | position)
        if self.history and self.ranks.leads:
            self.run.save_history(self.history)
        if len(self.history) < self.settings.epochs:
            self._say(f"Resuming epoch {len(self.history) + 1} after step {self.step}.")
