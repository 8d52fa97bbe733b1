"""Losses: the benchmark's weighted cross-entropy, focal and Dice losses, and users' own.

Each is a total divided by a weight that depends on the labels alone. Both add over tiles, so the
result is the same however a batch is split among processes or accumulated.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from inspect import isclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gffzarr.errors import InputError, one_line
from gffzarr.models import water_margin
from gffzarr.schema import BACKGROUND, UNLABELLED
from gffzarr.training.choices import find, is_name, make
from gffzarr.training.settings import Settings

# At this margin, float32 cannot tell a probability from 0 or 1.
_CERTAIN = 30.0


def _is_water(labels: Tensor) -> Tensor:
    return (labels != BACKGROUND) & (labels != UNLABELLED)


def _classes(labels: Tensor) -> Tensor:
    return torch.where(labels == UNLABELLED, BACKGROUND, labels).long()


def _cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    """The loss of each pixel, [B, y, x]."""
    if logits.shape[1] == 3:
        losses = functional.cross_entropy(logits, _classes(labels), reduction="none")
        return losses if weights is None else losses * weights
    return functional.binary_cross_entropy_with_logits(
        water_margin(logits), (labels != BACKGROUND).float(), weights, reduction="none"
    )


@dataclass(frozen=True)
class CrossEntropy:
    """Cross-entropy of water against background, or of three classes if the model gives three."""

    class_weights: tuple[float, float]

    def weight(self, labels: Tensor) -> Tensor:
        return self._weights(labels).sum()

    def total(self, logits: Tensor, labels: Tensor) -> Tensor:
        return _cross_entropy(logits, labels, self._weights(labels)).sum()

    def _weights(self, labels: Tensor) -> Tensor:
        background, water = self.class_weights
        return torch.where(labels != BACKGROUND, water, background) * (labels != UNLABELLED)


@dataclass(frozen=True)
class Focal(CrossEntropy):
    """Cross-entropy times (1 − p) ** gamma, where p is the probability of the right class."""

    gamma: float = 2.0

    def total(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = _cross_entropy(logits, labels)
        # Below a gamma of 1, the power has no finite gradient at 0.
        doubt = (-torch.expm1(-losses)).clamp(min=1e-12)
        return (losses * doubt**self.gamma * self._weights(labels)).sum()


@dataclass(frozen=True)
class Dice:
    """One minus each tile's soft F1 of water. `smooth`, in pixels, gives dry tiles a score."""

    smooth: float = 100.0

    def weight(self, labels: Tensor) -> Tensor:
        return (labels != UNLABELLED).flatten(1).any(1).sum().float()

    def total(self, logits: Tensor, labels: Tensor) -> Tensor:
        forecast, water = water_margin(logits).sigmoid() * (labels != UNLABELLED), _is_water(labels)
        shared, both = (forecast * water).sum((1, 2)), (forecast + water).sum((1, 2))
        return ((both - 2 * shared) / (both + self.smooth).clamp(min=1e-12)).sum()


@dataclass(frozen=True)
class OwnLoss:
    """A user's own loss.

    `function(logits, target)`, called as torch's own losses are, gives the mean over a batch.
    Unlabelled pixels reach it as background that is forecast with certainty. So they cost nothing
    and have no gradient, even if the function knows nothing of them.
    """

    function: Callable[[Tensor, Tensor], Tensor]

    def weight(self, labels: Tensor) -> Tensor:
        return labels.new_full((), len(labels), dtype=torch.float32)

    def total(self, logits: Tensor, labels: Tensor) -> Tensor:
        count, water = logits.shape[1], _is_water(labels)
        dry = torch.full_like(logits[:1, :, :1, :1], -_CERTAIN)
        if count == 1:
            target = water[:, None].float()
        else:
            dry[:, BACKGROUND] = 0
            target = water.long() if count == 2 else _classes(labels)
        logits = torch.where((labels == UNLABELLED)[:, None], dry, logits)
        try:
            loss = self.function(logits, target)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The loss fails on logits of shape {tuple(logits.shape)} and a target of shape "
                f"{tuple(target.shape)}: {one_line(error)}"
            ) from error
        if not isinstance(loss, Tensor) or loss.ndim:
            raise InputError("The loss must give one number as a tensor: the mean over the batch.")
        return loss * len(labels)


_BUILT_IN = {"cross_entropy": CrossEntropy, "focal": Focal, "dice": Dice}


class Loss:
    """The loss that settings ask for, as a sum of one or more parts."""

    def __init__(self, settings: Settings, device: torch.device | str = "cpu") -> None:
        choice, options = settings.loss, settings.loss_options
        if is_name(choice):
            self.parts = _built_in(str(choice), settings)
            return
        function = find("loss", choice, {})
        if isclass(function):
            # torch's losses take their class weights as tensors.
            tensors = {
                k: torch.tensor(v).float()
                for k, v in options.items()
                if "weight" in k and isinstance(v, list)
            }
            function = make("loss", function, **options | tensors)
        elif options:
            function = partial(function, **options)
        if isinstance(function, nn.Module):
            if any(parameter.requires_grad for parameter in function.parameters()):
                raise InputError("The loss has parameters to learn. Move them into the model.")
            function.to(device)
        self.parts = [OwnLoss(function)]

    def weights(self, labels: Tensor) -> Tensor:
        return torch.stack([part.weight(labels) for part in self.parts])

    def totals(self, logits: Tensor, labels: Tensor) -> Tensor:
        return torch.stack([part.total(logits, labels) for part in self.parts])


def _built_in(names: str, settings: Settings) -> list[Any]:
    kinds = [find("loss", name.strip(), _BUILT_IN) for name in names.split("+")]
    known = {field.name for kind in kinds for field in fields(kind)} - {"class_weights"}
    for name, value in settings.loss_options.items():
        if name not in known:
            raise InputError(f"The loss {names} has no option {name!r}.")
        if not isinstance(value, int | float) or value < 0:
            raise InputError(f"The loss's option {name} is a number from 0, not {value!r}.")
    values = {"class_weights": settings.class_weights, **settings.loss_options}
    return [
        kind(**{f.name: values[f.name] for f in fields(kind) if f.name in values}) for kind in kinds
    ]


def mean_loss(totals: Tensor, weights: Tensor) -> Tensor:
    """The sum of the parts' means. It is 0 where nothing is labelled."""
    return (totals / torch.where(weights > 0, weights, 1.0)).sum()
