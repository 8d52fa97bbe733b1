"""The two-level platform: a context network feeds a local one, both told the lead time."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gffzarr.errors import InputError
from gffzarr.models.blocks import LEAD_WIDTH, channels_last
from gffzarr.models.normalise import Normalise
from gffzarr.schema import HISTORY_DAYS, LAYERS, WITHHELD, SampleSpec

_ATLAS_WIDTH = 16
_LARGEST_SIZE = 1024
# Where these are missing is sea, which the networks are told by a mask.
_ELEVATIONS = ("dem", "dem_context")


class Network(nn.Module):
    """One level: `forward(frames [B × T, width, H, W], lead)` gives [B, outputs, H, W].

    The platform supplies the 1×1 convolution that brings the inputs to `width`.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width


@dataclass(frozen=True)
class Backbone(ABC):
    """An architecture for both levels. Subclasses are dataclasses whose fields are its sizes.

    With `stride` above 1, the local network sees means over squares of that many pixels a side
    and its logits are interpolated back: a coarser map for a fraction of the work.
    """

    width: int = 64
    context_width: int = 32
    stride: int = 1

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.type is int):
            value = getattr(self, name)
            if type(value) is not int or not 1 <= value <= _LARGEST_SIZE:
                raise InputError(
                    f"{name} is a whole number from 1 to {_LARGEST_SIZE}, not {value!r}."
                )
            if name.endswith("width") and value % 4:
                raise InputError(f"{name} is a multiple of 4, not {value}.")

    @property
    def context_features(self) -> int:
        """How many channels the context network gives."""
        return 4 * self.context_width

    @abstractmethod
    def context(self, days: int) -> Network: ...

    @abstractmethod
    def local(self) -> Network:
        """A network of one time step that gives two logits."""


class Baseline(nn.Module):
    """A model with its own normalisation. `spec` is the given one less what it does not read."""

    def __init__(self, spec: SampleSpec, scales: Sequence[str]) -> None:
        super().__init__()
        usable = [n for n, layer in LAYERS.items() if layer.scale in scales and n not in WITHHELD]
        inputs = tuple(name for name in spec.inputs if name in usable)
        if not inputs:
            raise InputError(f"This model needs at least one input of: {', '.join(usable)}.")
        bands = {name: chosen for name, chosen in spec.bands.items() if name in inputs}
        self.spec = replace(spec, inputs=inputs, bands=bands)
        self.normalise = Normalise(spec=self.spec)

    def inputs_of(self, scale: str) -> list[str]:
        return [name for name in self.spec.inputs if LAYERS[name].scale == scale]


class TwoLevel(Baseline):
    """Each level starts with a 1×1 convolution of all its inputs.

    That convolution is a sum over the inputs, so each part is convolved at its own size and then
    spread: statics over the days, and the context's features over the tile.
    """

    def __init__(self, spec: SampleSpec, backbone: Backbone) -> None:
        super().__init__(spec, ("fine", "daily", "static"))
        for side in spec.shape_yx:
            if side % backbone.stride:
                raise InputError(
                    f"This model needs a stride that divides {side}, the side of a sample, and "
                    f"{backbone.stride} does not. Change the size or the stride."
                )
        self.days = self.spec.days if self.inputs_of("daily") else 1
        self.stride = backbone.stride
        self.lead = nn.Embedding(HISTORY_DAYS + 1, LEAD_WIDTH)
        # FiLM starts as the identity, so a lead that training never met is neutral, not noise.
        nn.init.zeros_(self.lead.weight)
        self.local = backbone.local()
        self.context: Network | None = None
        self.embed = nn.ModuleDict()
        self.project = nn.ModuleDict()
        if "hydroatlas" in self.spec.inputs:
            bands = len(self.spec.bands_of("hydroatlas"))
            self.embed["hydroatlas"] = nn.Conv2d(bands, _ATLAS_WIDTH, 3, padding=1)
        self._add_projection("fine", self.local.width)
        if self.inputs_of("daily") or self.inputs_of("static"):
            self.context = backbone.context(self.days)
            self._add_projection("daily", self.context.width)
            self._add_projection("static", self.context.width)
            self.project["context"] = nn.Conv2d(backbone.context_features, self.local.width, 1)

    def _add_projection(self, scale: str, width: int) -> None:
        channels = sum(
            _ATLAS_WIDTH
            if name in self.embed
            else len(self.spec.bands_of(name)) + (name in _ELEVATIONS)
            for name in self.inputs_of(scale)
        )
        if channels:
            self.project[scale] = nn.Conv2d(channels, width, 1)

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        inputs = self.normalise(batch)
        # The lead is the age of the radar scene, so it means nothing without one.
        lead_days = batch["lead_days"].long() * ("s1" in self.spec.inputs)
        lead = self.lead(lead_days.clamp(0, HISTORY_DAYS))
        parts = {
            scale: self._stacked(scale, batch, inputs)
            for scale in ("fine", "daily", "static")
            if scale in self.project
        }
        fine, features = parts.pop("fine", None), None
        if self.context is not None:
            features = self.context(self.join_context(parts, len(lead)), lead)
        logits = self.local(self.join_local(fine, features), lead)
        if self.stride > 1:
            return functional.interpolate(logits, self.spec.shape_yx, mode="bilinear")
        return logits

    def join_context(self, parts: Mapping[str, Tensor], samples: int) -> Tensor:
        """The context network's frames, from the daily and the static channels."""
        days = [
            self.project[scale](channels_last(part)).unflatten(0, (samples, -1))
            for scale, part in parts.items()
        ]
        return channels_last(sum(days[1:], days[0]).flatten(0, 1))

    def join_local(self, fine: Tensor | None, features: Tensor | None) -> Tensor:
        """The local network's frames, from the fine channels and the context's features."""
        frames: Any = None if fine is None else self.project["fine"](channels_last(fine))
        if features is None:
            return frames
        coarse, cells = self.project["context"](features), self.spec.window_cells
        height, width = (side // self.stride for side in self.spec.shape_yx)
        if frames is None or height % cells or width % cells:
            spread = functional.interpolate(coarse, (height, width), mode="nearest-exact")
            return spread if frames is None else frames + spread
        # By a whole factor, nearest upsampling is a broadcast, whose gradient is a plain sum.
        squares = frames.permute(0, 2, 3, 1).unflatten(2, (cells, -1)).unflatten(1, (cells, -1))
        squares = squares + coarse.permute(0, 2, 3, 1)[:, :, None, :, None]
        return squares.reshape(len(frames), height, width, -1).permute(0, 3, 1, 2)

    def _stacked(
        self, scale: str, raw: Mapping[str, Tensor], inputs: Mapping[str, Tensor]
    ) -> Tensor:
        channels = []
        for name in self.inputs_of(scale):
            if inputs[name].shape[1:] != self.spec.shape_of(name):
                raise InputError(
                    f"A sample of {name} has shape {tuple(inputs[name].shape[1:])} and the model "
                    f"takes {self.spec.shape_of(name)}; give the loader spec=model.spec."
                )
            channels.append(self.embed[name](inputs[name]) if name in self.embed else inputs[name])
            if name in _ELEVATIONS:
                channels.append(raw[name].isfinite().to(inputs[name].dtype))
        frames = torch.cat(channels, dim=-3).flatten(0, -4)
        if scale == "fine" and self.stride > 1:
            frames = functional.avg_pool2d(frames, self.stride)
        return frames
