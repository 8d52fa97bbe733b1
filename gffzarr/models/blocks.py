"""Building blocks that every backbone shares.

A sequence travels as frames, [B × T, C, H, W] with a sample's days adjacent, in channels-last
memory. `lead` is the lead-time embedding, [B, LEAD_WIDTH].
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

LEAD_WIDTH = 16
Norm = Literal["group", "batch", "layer"]
Padding = Literal["reflect", "zeros"]


def channels_last(frames: Tensor) -> Tensor:
    return frames.contiguous(memory_format=torch.channels_last)


def pad_to(frames: Tensor, step: int, least: int = 0) -> Tensor:
    """Repeat the south and east edges until a side is a multiple of `step`, and `least` or more."""
    south, east = (max(-side % step, least - side) for side in frames.shape[-2:])
    if not (south or east):
        return frames
    return functional.pad(frames, (0, east, 0, south), mode="replicate")


def crop_to(frames: Tensor, shape_yx: torch.Size) -> Tensor:
    return frames if frames.shape[-2:] == shape_yx else frames[..., : shape_yx[0], : shape_yx[1]]


def mean_over_days(frames: Tensor, samples: int) -> Tensor:
    return frames.permute(0, 2, 3, 1).unflatten(0, (samples, -1)).mean(1).permute(0, 3, 1, 2)


def group_count(channels: int) -> int:
    """Four groups, or fewer where a group would hold under four channels."""
    return math.gcd(4, max(1, channels // 4))


class FiLM(nn.Module):
    """Scales and shifts each channel by amounts learnt from the sample's own lead time."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(LEAD_WIDTH, 2 * channels)
        nn.init.zeros_(self.linear.bias)

    def amounts(self, frames: Tensor, lead: Tensor) -> tuple[Tensor, Tensor]:
        """The scale and the shift, each [frames, channels]."""
        amounts = self.linear(lead)[:, None].expand(-1, len(frames) // len(lead), -1)
        scale, shift = amounts.flatten(0, 1).to(frames.dtype).chunk(2, dim=1)
        return scale + 1, shift

    def forward(self, frames: Tensor, lead: Tensor) -> Tensor:
        scale, shift = self.amounts(frames, lead)
        return torch.addcmul(shift[..., None, None], frames, scale[..., None, None])


class PixelNorm(nn.LayerNorm):
    """Layer normalisation over the channels of each pixel."""

    def forward(self, frames: Tensor) -> Tensor:
        return super().forward(frames.permute(0, 2, 3, 1)).permute(0, 3, 1, 2).to(frames.dtype)


class GroupNorm(nn.GroupNorm):
    def forward(self, frames: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return super().forward(frames)
        # Moments by channel first: compiled, that reads channels-last memory in its own order.
        variances, means = torch.var_mean(frames.float(), dim=(2, 3), correction=0)
        mean = self._by_group(means)
        variance = self._by_group(variances + (means - mean).square())
        gain = (variance + self.eps).rsqrt() * (self.weight if self.affine else 1)
        offset = (self.bias if self.affine else 0) - mean * gain
        return frames * gain[..., None, None] + offset[..., None, None]

    def _by_group(self, values: Tensor) -> Tensor:
        """Each of [frames, channels] replaced by the mean over its group."""
        groups = values.unflatten(1, (self.num_groups, -1))
        return groups.mean(2, keepdim=True).expand_as(groups).flatten(1)


def _norm(kind: Norm, channels: int, affine: bool) -> nn.Module:
    if kind == "layer":
        return PixelNorm(channels, elementwise_affine=affine)
    if kind == "group":
        return GroupNorm(group_count(channels), channels, affine=affine)
    return nn.BatchNorm2d(channels, affine=affine)


class ReflectedConv(nn.Conv2d):
    def forward(self, frames: Tensor) -> Tensor:
        if not (frames.is_cuda or torch.compiler.is_compiling()):
            return super().forward(frames)
        # CUDA's 2D padding leaves channels-last memory; its 3D padding of [H, W, C] does not.
        pixels = functional.pad(frames.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1), mode="reflect")
        return functional.conv2d(pixels.permute(0, 3, 1, 2), self.weight, stride=self.stride)


def conv(
    inputs: int, outputs: int, padding: Padding, kernel: int = 3, stride: int = 1
) -> nn.Conv2d:
    """A convolution that keeps the size, or divides it by `stride`. A norm supplies its bias."""
    margin = (kernel - stride) // 2
    mode = padding if margin else "zeros"
    kind = ReflectedConv if mode == "reflect" else nn.Conv2d
    return kind(inputs, outputs, kernel, stride, margin, bias=False, padding_mode=mode)


class Unit(nn.Module):
    """A layer that gives `channels`, then normalisation, FiLM and ReLU."""

    def __init__(self, layer: nn.Module, channels: int, norm: Norm) -> None:
        super().__init__()
        self.layer = layer
        self.norm = _norm(norm, channels, affine=False)
        self.film = FiLM(channels)

    def forward(self, frames: Tensor, lead: Tensor) -> Tensor:
        frames = self.layer(frames)
        return self.film(self.norm(frames), lead).relu_().to(frames.dtype)


class Chain(nn.ModuleList):
    """`nn.Sequential` for modules that also take the lead time."""

    def forward(self, frames: Tensor, lead: Tensor) -> Tensor:
        for module in self:
            frames = module(frames, lead)
        return frames


class Residual(nn.Module):
    """A 3×3 unit, and a second normalised convolution added to its result."""

    def __init__(self, inputs: int, outputs: int, norm: Norm, padding: Padding) -> None:
        super().__init__()
        self.unit = Unit(conv(inputs, outputs, padding), outputs, norm)
        self.branch = nn.Sequential(conv(outputs, outputs, padding), _norm(norm, outputs, True))

    def forward(self, frames: Tensor, lead: Tensor) -> Tensor:
        frames = self.unit(frames, lead)
        return self.branch(frames).add_(frames).to(frames.dtype)


class Down(nn.Module):
    """Halves the resolution."""

    def __init__(self, inputs: int, outputs: int, padding: Padding) -> None:
        super().__init__()
        self.halve = Unit(conv(inputs, inputs, padding, kernel=4, stride=2), inputs, "group")
        self.refine = Residual(inputs, outputs, "group", padding)

    def forward(self, frames: Tensor, lead: Tensor) -> Tensor:
        return self.refine(self.halve(frames, lead), lead)


class Up(nn.Module):
    """Doubles the resolution and merges the encoder's features of that size."""

    def __init__(self, inputs: int, outputs: int, padding: Padding) -> None:
        super().__init__()
        self.grow = Unit(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False), outputs, "batch")
        self.skip = Unit(conv(outputs, outputs, padding, kernel=1), outputs, "batch")
        self.refine = Residual(2 * outputs, outputs, "batch", padding)

    def forward(self, features: Tensor, skip: Tensor, lead: Tensor) -> Tensor:
        joined = torch.cat([self.grow(features, lead), self.skip(skip, lead)], dim=1)
        return self.refine(joined, lead)
