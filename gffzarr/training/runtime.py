"""Where and how a model is called: the device, the precision, and without the answers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self, get_args

import numpy as np
import torch
from torch import Tensor

from gffzarr.errors import check_known
from gffzarr.models import checked_logits, water_margin
from gffzarr.schema import TILE, WITHHELD
from gffzarr.stream import choose_device
from gffzarr.training.settings import Precision

Model = Callable[[dict[str, Tensor]], Tensor]


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    bfloat16: bool

    @classmethod
    def choose(cls, device: str | torch.device = "auto", precision: str = "auto") -> Self:
        """The device and the precision that these names mean.

        By default a GPU if there is one, in bfloat16 if it has that in hardware.
        """
        check_known("precision", [precision], get_args(Precision))
        found = choose_device(device)
        if precision != "auto":
            return cls(found, precision == "bfloat16")
        return cls(found, found.type == "cuda" and torch.cuda.get_device_capability(found)[0] >= 8)

    def logits(
        self, model: Model, batch: Mapping[str, Tensor], shape_yx: tuple[int, int] = (TILE, TILE)
    ) -> Tensor:
        """The one place where training and prediction call a model. It gives [B, 1 to 3, y, x]."""
        inputs = {name: value for name, value in batch.items() if name not in WITHHELD}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            logits = model(inputs)
        return checked_logits(logits, len(batch["index"]), shape_yx)

    def margin(
        self, model: Model, batch: Mapping[str, Tensor], shape_yx: tuple[int, int] = (TILE, TILE)
    ) -> Tensor:
        """The model's log-odds of water, [B, y, x], however many logits it gives."""
        return water_margin(self.logits(model, batch, shape_yx))

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed torch for the block, and then give the caller's random state back."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            self.seed(seed)
            yield

    def seed(self, *entropy: int) -> None:
        """Seed the CPU's generator and this device's, and no other GPU's."""
        seed = int(np.random.SeedSequence([len(entropy), *entropy]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)
