"""Saying in one line that a batch does not fit in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy

import torch
from torch import Tensor, nn

from gffzarr.errors import InputError
from gffzarr.stream import Batch

# A smaller batch is not worth measuring: U-TAE needs about 200 times the bytes of its batch.
_SMALL_BATCH_BYTES = 8e6
_REMEDY = "Lower `batch_size=`, or the size of a sample."


@contextmanager
def explaining_full_memory(device: torch.device) -> Iterator[None]:
    """Turn a failure to allocate memory into an error that names the remedy."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            place = f"the memory of {device}"
        # On the CPU, torch raises a plain RuntimeError.
        elif isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
            place = "this machine's memory"
        else:
            raise
        raise InputError(f"A batch does not fit in {place}. {_REMEDY}") from error


def check_step_fits(
    model: nn.Module, batch: Batch, call: Callable[[nn.Module, Batch], Tensor]
) -> None:
    """Refuse a training step on the CPU that needs more memory than this process may have.

    Linux kills such a process without a message. So a copy of the model is first called on two
    samples, to see how much it keeps for the backward pass.
    """
    samples = len(batch["index"])
    if samples <= 2 or sum(values.nbytes for values in batch.values()) < _SMALL_BATCH_BYTES:
        return
    # Dask's reading of the limit heeds containers and job schedulers.
    from distributed.system import memory_limit

    two = {name: values[:2].clone() for name, values in batch.items()}
    each = _bytes_kept(model, two, call) / 2
    if samples * each > (limit := memory_limit()):
        raise InputError(
            f"Training on a batch of {samples} needs at least {samples * each / 1e9:.1f} GB of "
            f"memory, and there is {limit / 1e9:.1f} GB. {_REMEDY} `accumulate` adds up the "
            "gradients of several small batches."
        )


def _bytes_kept(model: nn.Module, batch: Batch, call: Callable[[nn.Module, Batch], Tensor]) -> int:
    """The size of the tensors that a call keeps for the backward pass, except weights."""
    kept: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: Tensor) -> None:
        if tensor.layout == torch.strided:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    try:
        copy = deepcopy(model)
        with torch.random.fork_rng([]), torch.autograd.graph.saved_tensors_hooks(keep, _unused):
            call(copy, batch)
    except (TypeError, RuntimeError):
        # A user's model may not allow either. A real fault shows again in the step itself.
        return 0
    weights = {weight.untyped_storage().data_ptr() for weight in copy.parameters()}
    return sum(storage.nbytes() for address, storage in kept.items() if address not in weights)


def _unused(packed: None) -> Tensor:
    raise RuntimeError("A call that is only measured has no backward pass.")
