"""For timing training steps: the plain form of a network, and invented batches."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gffzarr.models.blocks import ReflectedConv, Unit
from gffzarr.models.platform import TwoLevel
from gffzarr.schema import SampleSpec


class PlainTwoLevel(TwoLevel):
    """Spreads and joins the inputs of each level first, and then convolves them."""

    def join_context(self, parts: Mapping[str, Tensor], samples: int) -> Tensor:
        statics = parts["static"].repeat_interleave(self.days, dim=0)
        return self._convolved(daily=parts["daily"], static=statics)

    def join_local(self, fine: Any, features: Any) -> Tensor:
        spread = functional.interpolate(features, fine.shape[-2:], mode="nearest-exact")
        return self._convolved(fine=fine, context=spread)

    def _convolved(self, **parts: Tensor) -> Tensor:
        layers: list[Any] = [self.project[name] for name in parts]
        weight = torch.cat([layer.weight for layer in layers], dim=1)
        frames = torch.cat(list(parts.values()), dim=1).contiguous()
        return functional.conv2d(frames, weight, layers[0].bias + layers[1].bias)


class PlainUnit(Unit):
    """One stock operation after another."""

    def forward(self, frames: Tensor, lead: Tensor) -> Tensor:
        return self.film(self.norm(self.layer(frames.contiguous())), lead).relu_()


def plain_form(model: nn.Module) -> nn.Module:
    """The same weights and function in contiguous memory, with none of the work saved."""
    plain = copy.deepcopy(model)
    plain.__class__ = PlainTwoLevel
    stock: dict[type, Any] = {Unit: PlainUnit, ReflectedConv: nn.Conv2d}
    for module in plain.modules():
        module.__class__ = stock.get(type(module), type(module))
    for parameter in plain.parameters():
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
    return plain


def invent_batch(spec: SampleSpec, size: int, device: torch.device | str) -> dict[str, Tensor]:
    random = torch.Generator().manual_seed(0)
    batch = {
        name: torch.randn(size, *spec.shape_of(name), generator=random) for name in spec.inputs
    }
    batch["floodmap"] = torch.randint(3, (size, *spec.shape_yx), generator=random).byte()
    batch["lead_days"] = batch["index"] = torch.arange(size)
    return {name: tensor.to(device) for name, tensor in batch.items()}
