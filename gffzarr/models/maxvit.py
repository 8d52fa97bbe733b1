"""MaxViT U-Net: MaxViT (Tu et al., 2022) in the U-Net of MetNet-3 (Andrychowicz et al., 2023)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gffzarr.errors import InputError
from gffzarr.models.blocks import Chain, FiLM, PixelNorm, Unit, channels_last, conv, crop_to, pad_to
from gffzarr.models.platform import Backbone, Network

_LEVELS = 2
_EXPANSION = 4
_LARGEST_WINDOW = 32


class ResNetBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.branch = Chain(
            Unit(conv(each, outputs, "zeros"), outputs, "layer") for each in (inputs, outputs)
        )
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, frames: Tensor, lead: Tensor) -> Tensor:
        return self.shortcut(frames) + self.branch(frames, lead)


class MBConv(nn.Module):
    """An inverted bottleneck: widen, convolve each channel, gate the channels, narrow."""

    def __init__(self, width: int) -> None:
        super().__init__()
        wide = _EXPANSION * width
        self.widen = nn.Sequential(
            PixelNorm(width),
            nn.Conv2d(width, wide, 1),
            nn.GELU(),
            nn.Conv2d(wide, wide, 3, padding=1, groups=wide),
            nn.GELU(),
        )
        self.gate = nn.Sequential(
            nn.Linear(wide, width // 4), nn.SiLU(), nn.Linear(width // 4, wide), nn.Sigmoid()
        )
        self.narrow = nn.Linear(wide, width)

    def forward(self, frames: Tensor, lead: Tensor) -> Tensor:
        pixels = self.widen(frames).permute(0, 2, 3, 1).flatten(1, 2)
        # Gating each sample's copy of the weights spares several passes over its pixels.
        weights = self.gate(pixels.mean(1))[..., None] * self.narrow.weight.T
        change = torch.baddbmm(self.narrow.bias, pixels, weights)
        return frames + change.unflatten(1, frames.shape[2:]).permute(0, 3, 1, 2)


class Attention(nn.Module):
    """Self-attention among `window`² pixels: neighbours, or if `spread`, a grid over the map."""

    def __init__(self, width: int, heads: int, head_width: int, window: int, spread: bool) -> None:
        super().__init__()
        self.heads, self.window, self.spread = heads, window, spread
        self.norm = PixelNorm(width, elementwise_affine=False)
        self.film = FiLM(width)
        self.project = nn.Linear(width, 3 * heads * head_width, bias=False)
        self.output = nn.Linear(heads * head_width, width)
        self.offset_bias = nn.Parameter(torch.zeros(heads, (2 * window - 1) ** 2))
        places = torch.arange(window)
        places = (places[:, None] * (2 * window - 1) + places).flatten()
        self.register_buffer("offsets", places[:, None] - places + places[-1], persistent=False)

    def forward(self, frames: Tensor, lead: Tensor) -> Tensor:
        width = frames.shape[1]
        split = (self.window, -1) if self.spread else (-1, self.window)
        order = (0, 2, 4, 1, 3, 5) if self.spread else (0, 1, 3, 2, 4, 5)
        pixels = self.film(self.norm(frames), lead).permute(0, 2, 3, 1)
        groups = pixels.unflatten(2, split).unflatten(1, split).permute(order)
        tokens = self.project(groups.reshape(-1, self.window**2, width))
        query, key, value = (
            part.transpose(1, 2) for part in tokens.unflatten(-1, (3, self.heads, -1)).unbind(2)
        )
        bias = self.offset_bias[None, :, self.get_buffer("offsets")].to(query.dtype)
        mixed = functional.scaled_dot_product_attention(query, key, value, bias)
        change = self.output(mixed.transpose(1, 2).flatten(2)).view(groups.shape)
        change = change.permute([order.index(i) for i in range(len(order))])
        return frames + change.reshape(pixels.shape).permute(0, 3, 1, 2)


class MaxViTNetwork(Network):
    """Stacks the days as channels, and runs the MaxViT blocks at a quarter of the resolution."""

    def __init__(self, sizes: "MaxViTUNet", day_width: int, outputs: int, days: int) -> None:
        super().__init__(day_width)
        width, self.days, self.window = sizes.width, days, sizes.window

        def stage(inputs: int) -> Chain:
            return Chain(ResNetBlock(each, width) for each in (inputs, width))

        self.stack = nn.Conv2d(days * day_width, width, 1) if days > 1 else nn.Identity()
        first = width if days > 1 else day_width
        self.encoders = nn.ModuleList([stage(first), stage(width)])
        self.blocks = Chain()
        for _ in range(sizes.blocks):
            self.blocks.append(MBConv(width))
            self.blocks.extend(
                Attention(width, sizes.heads, sizes.head_width, sizes.window, spread)
                for spread in (False, True)
            )
        self.norm = PixelNorm(width)
        self.grows = nn.ModuleList(nn.ConvTranspose2d(width, width, 2, 2) for _ in range(_LEVELS))
        self.decoders = nn.ModuleList(stage(2 * width) for _ in range(_LEVELS))
        self.head = nn.Conv2d(width, outputs, 1)

    def forward(self, frames: Tensor, lead: Tensor) -> Tensor:
        size = frames.shape[-2:]
        frames = self.stack(channels_last(frames.reshape(len(lead), -1, *size)))
        frames = pad_to(frames, 2**_LEVELS * self.window)
        skips = []
        for encoder in self.encoders:
            skips.append(encoder(frames, lead))
            frames = functional.max_pool2d(skips[-1], 2)
        frames = self.norm(self.blocks(frames, lead))
        for grow, decoder in zip(self.grows, self.decoders, strict=True):
            frames = decoder(torch.cat([grow(frames), skips.pop()], dim=1), lead)
        return self.head(crop_to(frames, size))


@dataclass(frozen=True)
class MaxViTUNet(Backbone):
    """A U-Net of MaxViT blocks.

    `context_width` channels of each day are stacked, and both levels are then `width` wide.
    The heads are MaxViT's own, 32 wide. The authors' 16 heads of 64 would make the model over
    four times the size that they report.
    """

    blocks: int = 12
    heads: int = 2
    head_width: int = 32
    window: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window > _LARGEST_WINDOW:
            raise InputError(f"window is at most {_LARGEST_WINDOW}, not {self.window}.")

    def context(self, days: int) -> Network:
        return MaxViTNetwork(self, self.context_width, self.context_features, days)

    def local(self) -> Network:
        return MaxViTNetwork(self, self.width, 2, days=1)
