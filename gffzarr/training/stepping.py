"""One step of training or validation, made as fast as the device allows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gffzarr import models
from gffzarr.errors import GffError, one_line
from gffzarr.io import reusing_memory
from gffzarr.training.augment import augmented
from gffzarr.training.loss import loss_terms, mean_loss
from gffzarr.training.ranks import Ranks
from gffzarr.training.runtime import Runtime
from gffzarr.training.settings import Settings

Batch = Mapping[str, Tensor]

# Compiling takes a minute or more, which a shorter run would not win back.
COMPILE_FROM_STEPS = 2000


def should_compile(settings: Settings, device: torch.device, steps: int) -> bool:
    if settings.compile != "auto":
        return settings.compile
    return (
        settings.model in models.BACKBONES
        and steps >= COMPILE_FROM_STEPS
        and device.type == "cuda"
        and torch.cuda.get_device_capability(device)[0] >= 8
    )


class _Objective(nn.Module):
    """A batch's loss terms. Only full batches are compiled: each size would be compiled anew."""

    def __init__(
        self, model: nn.Module, runtime: Runtime, settings: Settings, compiled_size: int | None
    ) -> None:
        super().__init__()
        self.model, self.runtime, self.class_weights = model, runtime, settings.class_weights
        self.compiled_size = compiled_size
        if compiled_size:
            # CUDA graphs launch a step in a few calls, which leaves the GIL to the loader.
            mode = "reduce-overhead" if runtime.device.type == "cuda" else None
            self.compiled = torch.compile(self.terms, dynamic=False, mode=mode)

    def terms(self, batch: Batch) -> Tensor:
        logits = self.runtime.logits(self.model, batch)
        return loss_terms(logits, batch["floodmap"], self.class_weights)

    def forward(self, batch: Batch) -> Tensor:
        if len(batch["index"]) != self.compiled_size:
            return self.terms(batch)
        torch.compiler.cudagraph_mark_step_begin()
        return self.compiled(batch)


class Stepper:
    """`steps` is how many are to come. Step within `with stepper.tuned():`."""

    def __init__(
        self, model: nn.Module, settings: Settings, runtime: Runtime, ranks: Ranks, steps: int
    ) -> None:
        self.model = model.to(runtime.device)
        self.augment, self.device, self.ranks = settings.augment, runtime.device, ranks
        self.compiles = should_compile(settings, runtime.device, steps)
        size = settings.batch_size // ranks.count if self.compiles else None
        self._objective = _Objective(model, runtime, settings, size)
        self._shared: nn.Module = self._objective
        if ranks.grouped:
            self._shared = DistributedDataParallel(
                self._objective, find_unused_parameters=settings.model not in models.NAMES
            )
            # Buffers are shared before validation. Unlike the keyword, this suits every torch.
            self._shared.broadcast_buffers = False
        # Without weight decay, AdamW is Adam.
        self.optimiser = torch.optim.AdamW(
            model.parameters(),
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=self.device.type == "cuda",
        )

    @contextmanager
    def tuned(self) -> Iterator[None]:
        """Let cuDNN time its algorithms or the CPU reuse memory, and afterwards free it all."""
        cudnn: Any = torch.backends.cudnn
        before, cudnn.benchmark = cudnn.benchmark, True
        on_gpu = self.device.type == "cuda"
        try:
            with torch.cuda.device(self.device) if on_gpu else reusing_memory(any_size=True):
                yield
        except torch._dynamo.exc.ShortenTraceback as error:
            cause = one_line(error).partition(" Set TORCH")[0][:200]
            raise GffError(
                f"torch.compile failed ({cause}). It needs a C++ compiler; "
                "install one, or run again with compile=false."
            ) from error
        finally:
            cudnn.benchmark = before
            if self.compiles:
                torch.compiler.reset()

    def train(self, batch: Batch) -> Tensor:
        """Update the weights by the mean loss over all ranks' pixels, and give its terms."""
        own = self._shared(augmented(batch, self.augment))
        terms = self.ranks.sum(own)
        # DDP averages the ranks' gradients, and their sum is wanted.
        mean_loss((own[0] * self.ranks.count, terms[1])).backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return terms

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> Tensor:
        """This rank's loss terms, good until the next step. Ranks may take unequal numbers."""
        return self._objective(batch)

    def load_moments(self, state: Mapping[str, Any]) -> None:
        """Adam's saved moments. Its options are this device's, not those of the one that saved."""
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
