"""One step of training or validation, made as fast as the device allows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gffzarr import models
from gffzarr.errors import GffError, one_line
from gffzarr.io import reusing_memory
from gffzarr.models import water_margin
from gffzarr.schema import BACKGROUND, PERMANENT_WATER, UNLABELLED, WORLDCOVER_WATER
from gffzarr.training.augment import augmented
from gffzarr.training.loss import Loss, mean_loss
from gffzarr.training.memory import check_step_fits, explaining_full_memory
from gffzarr.training.optimising import make_optimiser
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


def _confusion(logits: Tensor, batch: Batch) -> Tensor:
    """Pixels by truth and forecast, [tn, fp, fn, tp], less permanent water as in scoring."""
    labels = batch["floodmap"]
    if "worldcover" in batch:
        permanent = batch["worldcover"] == WORLDCOVER_WATER
    else:
        permanent = labels == PERMANENT_WATER
    scored = (labels != UNLABELLED) & ~permanent
    cells = 2 * (labels != BACKGROUND).byte() + (water_margin(logits) > 0)
    return torch.stack([((cells == cell) & scored).sum() for cell in range(4)])


class _Objective(nn.Module):
    """The totals of a batch's loss and, in evaluation mode, its confusion counts."""

    def __init__(self, model: nn.Module, loss: Loss, runtime: Runtime, settings: Settings) -> None:
        super().__init__()
        self.model, self.loss, self.runtime = model, loss, runtime
        self.shape_yx = settings.spec.shape_yx
        self.compiled_size: int | None = None

    def compile_for(self, size: int, cuda_graphs: bool) -> None:
        """Compile the step for batches of this size only, since each size is compiled anew."""
        mode = "reduce-overhead" if cuda_graphs else None
        self.compiled_size = size
        self.compiled = torch.compile(self.measure, dynamic=False, mode=mode)

    def measure(self, batch: Batch) -> tuple[Tensor, ...]:
        logits = self.runtime.logits(self.model, batch, self.shape_yx)
        totals = self.loss.totals(logits, batch["floodmap"])
        return (totals,) if self.model.training else (totals, _confusion(logits, batch))

    def forward(self, batch: Batch) -> tuple[Tensor, ...]:
        if len(batch["index"]) != self.compiled_size:
            return self.measure(batch)
        torch.compiler.cudagraph_mark_step_begin()
        return self.compiled(batch)


class Stepper:
    """Trains and validates a model, a batch at a time. Step within `with stepper.tuned():`.

    `steps` is how many are to come. A loss's terms are its totals and weights, [2, parts].
    """

    def __init__(
        self, model: nn.Module, settings: Settings, runtime: Runtime, ranks: Ranks, steps: int
    ) -> None:
        self.model = model.to(runtime.device)
        self.settings, self.device, self.ranks = settings, runtime.device, ranks
        self.loss = Loss(settings, self.device)
        self.optimiser = make_optimiser(model, settings, self.device)
        self.compiles = should_compile(settings, self.device, steps * settings.accumulate)
        self._spec, self._size = settings.spec, settings.batch_size // ranks.count
        self._objective = _Objective(model, self.loss, runtime, settings)
        if self.compiles:
            # CUDA graphs launch a step in a few calls, which leaves the GIL to the loader. Each
            # run of one overwrites its gradients, so they could not be accumulated.
            graphs = self.device.type == "cuda" and settings.accumulate == 1
            self._objective.compile_for(self._size, graphs)
        self._logits = partial(runtime.logits, shape_yx=settings.spec.shape_yx)
        # A GPU that runs out of memory raises an error, so only the CPU needs measuring.
        self._unmeasured = self.device.type == "cpu"
        self._shared: Any = self._objective
        if ranks.grouped:
            self._shared = DistributedDataParallel(
                self._objective, find_unused_parameters=settings.model not in models.NAMES
            )
            # Buffers are shared before validation. Unlike the keyword, this suits every torch.
            self._shared.broadcast_buffers = False

    @contextmanager
    def tuned(self) -> Iterator[None]:
        """Let cuDNN time its algorithms or the CPU reuse memory, and afterwards free it all."""
        cudnn: Any = torch.backends.cudnn
        before, cudnn.benchmark = cudnn.benchmark, True
        on_gpu = self.device.type == "cuda"
        try:
            with (
                explaining_full_memory(self.device),
                torch.cuda.device(self.device) if on_gpu else reusing_memory(any_size=True),
            ):
                yield
        except torch._dynamo.exc.TorchDynamoException as error:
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
        """Update the weights by the mean loss over all ranks' samples, and give its terms.

        The model sees `batch_size` samples at a time, and their gradients are accumulated.
        """
        if self._unmeasured:
            first = {name: values[: self._size] for name, values in batch.items()}
            check_step_fits(self.model, first, self._logits)
            self._unmeasured = False
        weights = self.ranks.sum(self.loss.weights(batch["floodmap"]))
        totals, samples = torch.zeros_like(weights), len(batch["index"])
        for start in range(0, samples, self._size):
            part = {name: values[start : start + self._size] for name, values in batch.items()}
            more = start + self._size < samples
            with self._shared.no_sync() if more and self.ranks.grouped else nullcontext():
                own, *_ = self._shared(augmented(part, self.settings.augment, self._spec))
                totals += own.detach()
                # DDP averages the ranks' gradients, and their sum is wanted.
                mean_loss(own * self.ranks.count, weights).backward()
        if self.settings.clip_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm)
        self.optimiser.step()
        self.model.zero_grad()
        return torch.stack([self.ranks.sum(totals), weights])

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """This rank's loss terms and confusion counts, good until the next step.

        Ranks may evaluate unequal numbers of batches.
        """
        totals, counts = self._objective(batch)
        return torch.stack([totals, self.loss.weights(batch["floodmap"])]), counts
