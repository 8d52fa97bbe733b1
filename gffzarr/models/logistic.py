"""Logistic regression on the 3×3 neighbourhood of each pixel of the fine inputs."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from gffzarr.errors import InputError
from gffzarr.models.platform import Baseline
from gffzarr.schema import SampleSpec


class Logistic(Baseline):
    def __init__(self, spec: SampleSpec) -> None:
        super().__init__(spec, ("fine",))
        if min(spec.shape_yx) < 2:
            raise InputError(f"Logistic regression needs a size of 2 or more, not {spec.size}.")
        self.bands = [band for name in self.spec.inputs for band in self.spec.bands_of(name)]
        self.linear = nn.Conv2d(len(self.bands), 2, 3, padding=1, padding_mode="reflect")
        # The loss is convex, so a random start could only be further from the answer.
        for parameter in self.linear.parameters():
            nn.init.zeros_(parameter)

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        inputs = self.normalise(batch)
        return self.linear(torch.cat([inputs[name] for name in self.spec.inputs], dim=1))

    def channel_weights(self) -> dict[str, float]:
        """How the log-odds of water move when a band rises by one, once it is normalised."""
        background, water = self.linear.weight.detach().sum(dim=(2, 3))
        return dict(zip(self.bands, (water - background).tolist(), strict=True))
