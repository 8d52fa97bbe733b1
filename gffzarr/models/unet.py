"""A U-Net over a sequence, whose way of merging the days is plugged in."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import get_args

from torch import Tensor, nn

from gffzarr.errors import check_known
from gffzarr.models.blocks import Down, Padding, Unit, Up, crop_to, pad_to
from gffzarr.models.platform import Backbone, Network


class SequenceUNet(Network):
    """Encodes every day with the same weights, merges the days, and decodes one map.

    `merge(levels, samples)` takes each level's frames, finest first, and gives a map a level.
    """

    def __init__(
        self, widths: Sequence[int], merge: nn.Module, head: nn.Module, padding: Padding
    ) -> None:
        super().__init__(widths[0])
        self.entry = Unit(nn.Identity(), widths[0], "group")
        self.downs = nn.ModuleList(Down(fine, coarse, padding) for fine, coarse in pairwise(widths))
        self.merge = merge
        self.ups = nn.ModuleList(
            Up(coarse, fine, padding) for coarse, fine in pairwise(widths[::-1])
        )
        self.head = head

    def forward(self, frames: Tensor, lead: Tensor) -> Tensor:
        size = frames.shape[-2:]
        # Every level must halve exactly, and the coarsest needs two cells a side to be normalised.
        step = 2 ** len(self.downs)
        levels = [self.entry(pad_to(frames, step, least=2 * step), lead)]
        for down in self.downs:
            levels.append(down(levels[-1], lead))
        *skips, features = self.merge(levels, len(lead))
        for up, skip in zip(self.ups, reversed(skips), strict=True):
            features = up(features, skip, lead)
        return self.head(crop_to(features, size))


@dataclass(frozen=True)
class SequenceBackbone(Backbone):
    """A U-Net of two levels for the context and of four for the tile."""

    padding: Padding = "reflect"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_known("padding", [self.padding], get_args(Padding))

    @abstractmethod
    def merge(self, channels: int, days: int) -> nn.Module:
        """What merges the days, given the channels of the coarsest level."""

    def context(self, days: int) -> Network:
        width = self.context_width
        head = nn.Conv2d(width, self.context_features, 1)
        return SequenceUNet((width, width), self.merge(width, days), head, self.padding)

    def local(self) -> Network:
        width = self.width
        head = nn.Sequential(nn.Conv2d(width, width, 1), nn.ReLU(True), nn.Conv2d(width, 2, 1))
        widths = (width, width, width, 2 * width)
        return SequenceUNet(widths, self.merge(2 * width, days=1), head, self.padding)
