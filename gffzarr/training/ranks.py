"""The processes that share a run under `torchrun`. Alone, every exchange does nothing."""

import atexit
import gc
import importlib
import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, distributed, nn

from gffzarr.errors import InputError

T = TypeVar("T")
# The others wait while one process rides out an outage, for which NCCL's ten minutes are too few.
_LONGEST_WAIT = timedelta(hours=1)


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _launched() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def _leave() -> None:
    """Free the group, which ends its threads. One that outlives Python aborts the process."""
    if _joined():
        gc.collect()
        distributed.destroy_process_group()


def own_device(name: str) -> str:
    """The name of this process's device.

    Under `torchrun`, each process of a machine takes the GPU of its own number.
    """
    if not _launched() or name == "cpu" or not torch.cuda.is_available():
        return name
    if name in ("auto", "cuda"):
        return f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise InputError(
            f"Several processes cannot share device {name}. Use device cuda, and choose the GPUs "
            "with CUDA_VISIBLE_DEVICES."
        )
    return name


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    grouped: bool = False

    @classmethod
    def join(cls, device: torch.device) -> Self:
        """The caller's process group, or `torchrun`'s, which then lasts as long as the process."""
        if _launched() and not _joined():
            # DDP imports this, and its default arguments would hold a live group for ever.
            importlib.import_module("torch.distributed.nn")
            if device.type == "cuda":
                torch.cuda.set_device(device)
                distributed.init_process_group("nccl", timeout=_LONGEST_WAIT, device_id=device)
            else:
                distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
            atexit.register(_leave)
        return cls.current()

    @classmethod
    def current(cls) -> Self:
        if not _joined():
            return cls()
        return cls(distributed.get_rank(), distributed.get_world_size(), grouped=True)

    @property
    def leads(self) -> bool:
        """True for the first process, which alone reads and writes the run."""
        return self.rank == 0

    def sum(self, values: Tensor) -> Tensor:
        """A new tensor that holds the sum over the ranks."""
        total = values.detach().clone()
        if self.grouped:
            distributed.all_reduce(total)
        return total

    def from_leader(self, value: T) -> T:
        box: list[Any] = [value]
        if self.grouped:
            distributed.broadcast_object_list(box)
        return box[0]

    def share_buffers(self, model: nn.Module) -> None:
        """Give every rank the leader's running statistics, which are the ones that are saved."""
        if self.grouped:
            for buffer in model.buffers():
                distributed.broadcast(buffer, 0)
