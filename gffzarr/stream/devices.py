"""Choosing the torch device that a name such as "auto" or "cuda:1" means."""

import torch

from gffzarr.errors import InputError


def choose_device(name: str | torch.device, any_kind: bool = False) -> torch.device:
    """The CPU or a CUDA GPU that exists. "auto" is the current GPU if there is one.

    A GPU always comes with its number, because "cuda" alone means GPU 0 in every new thread.
    With `any_kind`, torch's other devices are accepted too.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or not (any_kind or device.type in ("cpu", "cuda")):
        raise InputError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N.")
    if device.type != "cuda":
        return device
    if (device.index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(
            f"Device {name} is not there: torch finds {found} CUDA GPUs. Use `device='cpu'`."
        )
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
