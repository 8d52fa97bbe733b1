"""The optimiser and the schedule of its learning rate, both made of torch's own classes."""

import inspect
import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer, lr_scheduler

from gffzarr.errors import InputError
from gffzarr.training.choices import find, make
from gffzarr.training.settings import Settings

# A resumed run takes these from its own device and schedule, and not from the one that saved.
_NOT_SAVED = ("params", "lr", "initial_lr", "fused", "foreach", "capturable")


def _classes(module: Any, base: type) -> dict[str, type]:
    found = inspect.getmembers(module, inspect.isclass)
    return {
        name.lower(): kind
        for name, kind in found
        if issubclass(kind, base) and kind is not base and name[0] != "_"
    }


def _offered(factory: Any, or_any: bool = False, **values: Any) -> dict[str, Any]:
    """Those of the values that the factory takes by name, and that a `partial` has not fixed.

    With `or_any`, a factory that takes any keyword takes them all.
    """
    takes: Collection[str] = inspect.signature(factory).parameters
    if or_any and inspect.getfullargspec(factory).varkw:
        takes = values
    fixed = factory.keywords if isinstance(factory, partial) else ()
    return {name: value for name, value in values.items() if name in takes and name not in fixed}


def make_optimiser(model: nn.Module, settings: Settings, device: torch.device) -> Optimizer:
    """The optimiser that settings ask for. The default, AdamW, is Adam if nothing decays."""
    factory = find("optimizer", settings.optimizer, _classes(torch.optim, Optimizer))
    if factory in (torch.optim.LBFGS, torch.optim.SparseAdam):
        raise InputError(f"{factory.__name__} cannot train from one dense gradient a step.")
    shared = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    options = _offered(factory, True, **shared)
    for name, setting in (("lr", "learning_rate"), ("weight_decay", "weight_decay")):
        if name not in options and getattr(settings, setting) != getattr(Settings(), setting):
            raise InputError(f"The optimizer takes no {name}, so leave out the setting {setting}.")
    if factory in (torch.optim.Adam, torch.optim.AdamW):
        options["fused"] = device.type == "cuda"
    options |= settings.optimizer_options
    optimiser = make("optimizer", factory, model.parameters(), **options)
    if not isinstance(optimiser, Optimizer):
        raise InputError(f"The optimizer must give an Optimizer, not {type(optimiser).__name__}.")
    return optimiser


def group_state(state: Mapping[str, Any]) -> list[dict[str, Any]]:
    """What to save of an optimiser's parameter groups, where some keep part of their state."""
    return [
        {key: value for key, value in group.items() if key not in _NOT_SAVED}
        for group in state["param_groups"]
    ]


def restore_optimiser(
    optimiser: Optimizer, moments: Mapping[int, Any], groups: Sequence[Mapping[str, Any]]
) -> None:
    """Load the saved state of each parameter, and what `group_state` gave."""
    state: dict[str, Any] = optimiser.state_dict() | {"state": moments}
    for group, saved in zip(state["param_groups"], groups, strict=False):
        group.update(saved)
    optimiser.load_state_dict(state)


def _exponential(optimiser: Optimizer, gamma: float) -> lr_scheduler.LRScheduler:
    # ExponentialLR multiplies epoch by epoch, which rounds differently from a power.
    return lr_scheduler.LambdaLR(optimiser, lambda epoch: gamma**epoch)


def _constant(optimiser: Optimizer) -> lr_scheduler.LRScheduler:
    return _exponential(optimiser, 1.0)


def _cosine(
    optimiser: Optimizer, total_steps: int, warmup: float = 0.05
) -> lr_scheduler.LRScheduler:
    """A straight rise over the share `warmup` of the run, and then half a cosine down to 0."""
    if not 0 <= warmup < 1:
        raise ValueError(f"warmup is a share of the run, from 0 to under 1, not {warmup}")
    rise = int(warmup * total_steps)

    def factor(step: int) -> float:
        if step < rise:
            return (step + 1) / (rise + 1)
        return (1 + math.cos(math.pi * (step - rise) / (total_steps - rise))) / 2

    return lr_scheduler.LambdaLR(optimiser, factor)


_SCHEDULES = {
    "exponential": _exponential,
    "constant": _constant,
    "cosine": _cosine,
    **_classes(lr_scheduler, lr_scheduler.LRScheduler),
}
_BY_STEP = (_cosine, lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR)


class Schedule:
    """A torch scheduler, stepped after each step or each epoch.

    It has no saved state: a resumed run replays it. So any scheduler resumes exactly, and one that
    spans the run is stretched when the run is given more epochs.
    """

    def __init__(self, optimiser: Optimizer, settings: Settings, epoch_steps: int) -> None:
        factory = find("scheduler", settings.scheduler, _SCHEDULES)
        kind = factory.func if isinstance(factory, partial) else factory
        interval = settings.scheduler_interval
        self.by_step = kind in _BY_STEP if interval == "auto" else interval == "step"
        total = settings.epochs * (epoch_steps if self.by_step else 1)
        rates = [group["lr"] for group in optimiser.param_groups]
        options = _offered(factory, total_steps=total, T_max=total, max_lr=rates)
        if kind is _exponential:
            options["gamma"] = settings.learning_rate_decay
        options |= settings.scheduler_options
        self._scheduler = make("scheduler", factory, optimiser, **options)
        self._watches = isinstance(self._scheduler, lr_scheduler.ReduceLROnPlateau)
        if not hasattr(self._scheduler, "step"):
            found = type(self._scheduler).__name__
            raise InputError(f"The scheduler must give a torch scheduler, not {found}.")
        if self._watches and self.by_step:
            raise InputError("ReduceLROnPlateau follows validation, so it steps once an epoch.")
        if isinstance(self._scheduler, lr_scheduler.OneCycleLR):
            if not self.by_step and interval == "auto":
                raise InputError("OneCycleLR is stepped by batch. Set scheduler_interval to step.")
            if (cycle := self._scheduler.total_steps) < total:
                raise InputError(f"OneCycleLR has {cycle} steps, and the run has {total}.")

    def after_step(self) -> None:
        if self.by_step:
            self._scheduler.step()

    def after_epoch(self, row: Mapping[str, Any]) -> None:
        """Tell the schedule that an epoch has ended. `row` is its row of the history."""
        if self._watches:
            self._scheduler.step(row["val_f1" if self._scheduler.mode == "max" else "val_loss"])
        elif not self.by_step:
            self._scheduler.step()

    def replay(self, history: Sequence[Mapping[str, Any]], steps: int) -> None:
        """Bring a new schedule to where it stood after these epochs, and `steps` steps in all."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            for _ in range(steps):
                self.after_step()
            for row in history:
                self.after_epoch(row)
