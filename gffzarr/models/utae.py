"""U-TAE: a U-Net that merges days by attention (Sainte Fare Garnot and Landrieu, 2021)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gffzarr.models.blocks import group_count
from gffzarr.models.unet import SequenceBackbone

_MAX_HEADS = 16
_KEY_WIDTH = 4
_LONGEST_PERIOD = 1000.0
_DROPOUT = 0.2


def _day_codes(days: int, width: int) -> Tensor:
    """Sines and cosines of each day's position, [days, width]."""
    pair = torch.arange(width) // 2
    angles = torch.arange(days)[:, None] / _LONGEST_PERIOD ** (2 * pair / width)
    return torch.where(torch.arange(width) % 2 == 0, angles.sin(), angles.cos())


class TemporalAttention(nn.Module):
    """Attention over the days of each coarsest cell, with one learnt query for each head.

    The same weights, upsampled, merge the finer levels, each head taking its share of the
    channels. With one day every weight is 1, so there are no keys and no queries.
    """

    def __init__(self, channels: int, value_width: int, days: int) -> None:
        super().__init__()
        self.days = days
        self.heads = math.gcd(_MAX_HEADS, channels // 2)
        self.norm = nn.GroupNorm(group_count(channels), channels)
        self.values = nn.Linear(channels, value_width)
        if days > 1:
            codes = _day_codes(days, value_width // self.heads).repeat(1, self.heads)
            self.register_buffer("codes", codes, persistent=False)
            self.keys = nn.Linear(value_width, self.heads * _KEY_WIDTH, bias=False)
            self.queries = nn.Parameter(torch.randn(self.heads, _KEY_WIDTH) / math.sqrt(2))
        self.output = nn.Sequential(
            nn.Linear(value_width, channels, bias=False),
            nn.BatchNorm1d(channels),
            nn.ReLU(),
            nn.Dropout(_DROPOUT),
            nn.GroupNorm(group_count(channels), channels),
        )

    def forward(self, levels: list[Tensor], samples: int) -> list[Tensor]:
        *skips, bottom = levels
        size = bottom.shape[-2:]
        series = bottom.unflatten(0, (samples, self.days)).permute(0, 3, 4, 2, 1).flatten(0, 2)
        values = self.values(self.norm(series).transpose(1, 2))  # [cells, days, value_width]
        if self.days > 1:
            values = values + self.get_buffer("codes").to(values.dtype)
            keys = self.keys(values).unflatten(-1, (self.heads, _KEY_WIDTH))
            weights = ((keys * self.queries).sum(-1) / math.sqrt(_KEY_WIDTH)).softmax(dim=1)
            weights = weights.to(values.dtype)
            values = self._weigh(values, weights)
            maps = weights.view(samples, *size, -1).permute(0, 3, 1, 2)
            skips = [self._merge_skip(skip, maps) for skip in skips]
        merged = self.output(values.flatten(1))
        return [*skips, merged.view(samples, *size, -1).permute(0, 3, 1, 2)]

    def _weigh(self, features: Tensor, weights: Tensor) -> Tensor:
        """Sum features [n, days, ..., channels] over days by weights [n, days, ..., heads]."""
        return (features.unflatten(-1, (self.heads, -1)) * weights[..., None]).sum(1).flatten(-2)

    def _merge_skip(self, frames: Tensor, maps: Tensor) -> Tensor:
        maps = functional.interpolate(maps, frames.shape[-2:], mode="bilinear")
        weights = maps.unflatten(1, (self.days, self.heads)).permute(0, 1, 3, 4, 2)
        features = frames.unflatten(0, (-1, self.days)).permute(0, 1, 3, 4, 2)
        return self._weigh(features, weights).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class UTAE(SequenceBackbone):
    """The defaults are the authors' sizes."""

    def merge(self, channels: int, days: int) -> nn.Module:
        return TemporalAttention(channels, 8 * channels if days > 1 else 2 * channels, days)
