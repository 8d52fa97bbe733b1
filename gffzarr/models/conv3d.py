"""3DConv U-Net: convolutions over days and space together (Rustowicz et al., 2019)."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from gffzarr.models.blocks import Chain, Unit, channels_last, crop_to, mean_over_days, pad_to
from gffzarr.models.platform import Backbone, Network

_LEVELS = 2


class OverDays(nn.Module):
    """Applies a 3D layer to frames. In channels-last memory both reshapes are free."""

    def __init__(self, layer: nn.Module, days: int) -> None:
        super().__init__()
        self.layer, self.days = layer, days

    def forward(self, frames: Tensor) -> Tensor:
        volume = self.layer(frames.unflatten(0, (-1, self.days)).transpose(1, 2))
        return volume.transpose(1, 2).flatten(0, 1)


def _unit(inputs: int, outputs: int, days: int | None, grow: bool = False) -> Unit:
    """A convolution of side 3, over `days` too unless that is None. `grow` doubles every axis."""
    layer: nn.Module
    if grow:
        transposed = nn.ConvTranspose3d if days else nn.ConvTranspose2d
        layer = transposed(inputs, outputs, 3, 2, padding=1, output_padding=1)
    else:
        layer = (nn.Conv3d if days else nn.Conv2d)(inputs, outputs, 3, padding=1)
    return Unit(OverDays(layer, days) if days else layer, outputs, "layer")


class VolumeUNet(Network):
    """Halves days and space twice, restores them, and averages over the days.

    On one day, only the middle slice of a 3×3×3 kernel would meet data, so the kernels are 3×3.
    """

    def __init__(self, width: int, outputs: int, days: int) -> None:
        super().__init__(width)
        self.days = days
        self.extra_days = -days % 2**_LEVELS if days > 1 else 0
        fine, middle, coarse = (
            (days + self.extra_days) // 2**level if days > 1 else None for level in range(3)
        )

        def units(days: int | None, *multiples: int) -> list[Unit]:
            return [_unit(a * width, b * width, days) for a, b in pairwise(multiples)]

        self.encoders = nn.ModuleList([Chain(units(fine, 1, 1, 1)), Chain(units(middle, 1, 2, 2))])
        self.pools = nn.ModuleList(
            OverDays(nn.MaxPool3d(2), count) if count else nn.MaxPool2d(2)
            for count in (fine, middle)
        )
        self.centre = Chain([*units(coarse, 2, 4, 4), _unit(4 * width, 2 * width, coarse, True)])
        self.decoders = nn.ModuleList(
            [
                Chain([*units(middle, 4, 2, 2), _unit(2 * width, width, middle, True)]),
                Chain(units(fine, 2, 1)),
            ]
        )
        self.head = nn.Conv2d(width, outputs, 3, padding=1)

    def forward(self, frames: Tensor, lead: Tensor) -> Tensor:
        size = frames.shape[-2:]
        frames = pad_to(frames, 2**_LEVELS)
        if self.extra_days:
            series = frames.unflatten(0, (-1, self.days))
            series = functional.pad(series, (0, 0, 0, 0, 0, 0, self.extra_days, 0))
            frames = channels_last(series.flatten(0, 1))
        skips = []
        for encoder, pool in zip(self.encoders, self.pools, strict=True):
            skips.append(encoder(frames, lead))
            frames = pool(skips[-1])
        frames = self.centre(frames, lead)
        for decoder in self.decoders:
            frames = decoder(torch.cat([frames, skips.pop()], dim=1), lead)
        if self.days > 1:
            frames = mean_over_days(frames, len(lead))
        return self.head(crop_to(frames, size))


@dataclass(frozen=True)
class Conv3DUNet(Backbone):
    """The authors' local network is 32 wide, but two thirds of its weights never meet data.

    A width of 48 gives about as many parameters as theirs, all of them in use.
    """

    width: int = 48

    def context(self, days: int) -> Network:
        return VolumeUNet(self.context_width, self.context_features, days)

    def local(self) -> Network:
        return VolumeUNet(self.width, 2, days=1)
