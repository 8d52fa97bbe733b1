"""The Kuro Siwo networks as mappers: their weights, and the preprocessing of their training."""

import hashlib
import os
import threading
from collections.abc import Callable
from copy import copy
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from gffzarr.errors import InputError, some
from gffzarr.io import Download, Location, Storage, cache_folder, options_of, run_tasks
from gffzarr.labels.mappers import Batch, Mapper
from gffzarr.labels.scenes import Options
from gffzarr.labels.snunet import SNUNet
from gffzarr.labels.vit import FloodViT
from gffzarr.stream import choose_device

RELEASE = "https://github.com/Multihuntr/KuroSiwo/releases/download/v0.0.1-alpha"

_CLAMP = 0.15
_RADAR_MEAN, _RADAR_STD = np.array([(0.0953, 0.0264), (0.0427, 0.0215)], "f4")[..., None, None]
_SLOPE_MEAN, _SLOPE_STD = 2.9482, 79.2493
# On a CPU, a larger batch is no faster, and SNUNet's features take 150 MB a window.
_CPU_BATCH = 4
# One pass at a time: torch itself uses every core, or the whole GPU.
_TURN = threading.Lock()


def standardised(radar: np.ndarray) -> np.ndarray:
    return (np.nan_to_num(radar.clip(0, _CLAMP), nan=_CLAMP) - _RADAR_MEAN) / _RADAR_STD


def slope(dem: np.ndarray) -> np.ndarray:
    """Horn's rise over a run of one pixel, for [..., y, x], as RichDEM's `slope_riserun` has it.

    A neighbour that is missing, or off the window, is level with the pixel. The sea (NaN) is flat.
    """
    height, width = dem.shape[-2:]
    framed = np.pad(dem, [(0, 0)] * (dem.ndim - 2) + [(1, 1)] * 2, constant_values=np.nan)
    south, east = np.zeros((2, *dem.shape), np.float32)
    for row, col in np.ndindex(3, 3):
        rise = np.nan_to_num(framed[..., row : row + height, col : col + width] - dem)
        south += rise * ((row - 1) * (2 if col == 1 else 1))
        east += rise * ((col - 1) * (2 if row == 1 else 1))
    return np.hypot(south, east) / 8


class _Network(Mapper):
    """A mapper that is one of Kuro Siwo's neural networks.

    It holds only where its weights are; each process that runs it loads them once.
    """

    file: str
    network: Callable[[], nn.Module]

    def __init__(
        self, weights: Location | None = None, device: str = "auto", options: Options = None
    ) -> None:
        # The user's options may hold a token, which is not for the host of the built-in weights.
        self.folder = Storage(weights, options) if weights else Storage(RELEASE)
        self.device, self.digest = device, ""

    def arguments(self, batch: Batch) -> list[np.ndarray]:
        raise NotImplementedError

    def loaded(self) -> Self:
        """Load the weights where they will run, so that a bad file stops the work at once."""
        ready = copy(self)
        [ready.digest] = run_tasks([self._digest])
        return ready

    @property
    def attributes(self) -> dict[str, Any]:
        return {f"{self.name}_weights_sha256": self.digest}

    def logits(self, batch: Batch) -> np.ndarray:
        device = choose_device(self.device)
        size = _CPU_BATCH if device.type == "cpu" else len(batch.post)
        arguments = [torch.from_numpy(a).float().split(size) for a in self.arguments(batch)]
        with _TURN, torch.inference_mode():
            network, _ = self._loaded()
            parts = [
                network(*(a.to(device) for a in part)) for part in zip(*arguments, strict=True)
            ]
            return torch.cat(parts).cpu().numpy()

    def _digest(self) -> str:
        with _TURN:
            return self._loaded()[1]

    def _loaded(self) -> tuple[nn.Module, str]:
        device, path = choose_device(self.device), self._local_file()
        try:
            return _load(self.network, path, path.stat().st_mtime_ns, device)
        except InputError as error:
            if not self.folder.local:
                path.unlink()
            raise InputError(f"{self.folder}/{self.file} {error}") from None

    def _local_file(self) -> Path:
        folder = self.folder
        if folder.local:
            if not os.path.isfile(folder.path(self.file)):
                raise InputError(f"{folder} is no folder with {self.file}. Get it from {RELEASE}.")
            return Path(folder.path(self.file))
        tag = hashlib.sha256(str(folder).encode()).hexdigest()[:16]
        cache = Storage(cache_folder() / "weights" / tag)
        if not cache.exists(self.file):
            if folder.web:
                address, mark, query = folder.url.partition("?")
                url = f"{address.rstrip('/')}/{self.file}{mark}{query}"
                headers = options_of("https", folder.options).get("headers")
                Download(url, cache, self.file, headers=headers).run()
            else:
                cache.write_stream(self.file, folder.stream(self.file))
        return Path(cache.path(self.file))


@lru_cache(maxsize=2)
def _load(
    build: Callable[[], nn.Module], path: Path, modified_ns: int, device: torch.device
) -> tuple[nn.Module, str]:
    """The network and its file's SHA-256. Nothing in the file is executed."""
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        shapes = {name: tensor.shape for name, tensor in state.items()}
    except Exception as error:
        raise InputError(
            f"is damaged, or is not a plain state dict ({type(error).__name__}). Pickled models "
            f"can run code, and are never loaded. Get the weights from {RELEASE}."
        ) from None
    with torch.device("meta"):
        network = build()
    wanted = {name: tensor.shape for name, tensor in network.state_dict().items()}
    if wrong := sorted({str(name) for name, _ in shapes.items() ^ wanted.items()}):
        raise InputError(f"is for another network: it differs in {some(wrong, 3)}.")
    network.load_state_dict(state, strict=True, assign=True)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return network.float().to(device).eval(), digest


class VitMapper(_Network):
    name, file, pre_scenes = "vit", "kurosiwo_vit_decoder_weights.pt", 2
    network = FloodViT

    def arguments(self, batch: Batch) -> list[np.ndarray]:
        newest_first = batch.post, batch.pre[-1], batch.pre[-2]
        return [np.concatenate([standardised(radar) for radar in newest_first], axis=1)]


class SnunetMapper(_Network):
    name, file, pre_scenes, needs = "snunet", "kurosiwo_snunet_weights.pt", 1, ("dem",)
    network = SNUNet

    def arguments(self, batch: Batch) -> list[np.ndarray]:
        assert batch.dem is not None
        terrain = (slope(batch.dem) - _SLOPE_MEAN) / _SLOPE_STD
        scenes = batch.pre[-1], batch.post
        return [np.concatenate([standardised(radar), terrain], axis=1) for radar in scenes]


NETWORKS = {mapper.name: mapper for mapper in (VitMapper, SnunetMapper)}
