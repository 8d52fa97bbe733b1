"""Running a model over windows. A margin is the water logit minus the background logit."""

from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gffzarr.errors import GffError
from gffzarr.schema import WITHHELD, SampleSpec
from gffzarr.store import Snapshot
from gffzarr.stream import Batch, SampleReader, prefetched
from gffzarr.training.memory import explaining_full_memory
from gffzarr.training.runtime import Model, Runtime

_BATCHES_AHEAD = 8
# Infinite logits are certainty. A finite stand-in can be blended.
LARGEST_MARGIN = 1e4


def device_of(model: nn.Module) -> torch.device | None:
    return next((tensor.device for tensor in (*model.parameters(), *model.buffers())), None)


def spec_of(
    model: Model, spec: SampleSpec | None = None, issue_days_before: int | None = None
) -> SampleSpec:
    """What to read for a model: `spec`, its own or the default, without the labels."""
    own = getattr(model, "spec", None)
    spec = without(spec or (own if isinstance(own, SampleSpec) else SampleSpec()), WITHHELD)
    return spec if issue_days_before is None else replace(spec, issue_days_before=issue_days_before)


def without(spec: SampleSpec, layers: Collection[str]) -> SampleSpec:
    inputs = tuple(name for name in spec.inputs if name not in layers)
    return replace(spec, inputs=inputs, bands={n: b for n, b in spec.bands.items() if n in inputs})


def batches_of(
    store: Snapshot,
    spec: SampleSpec,
    windows: pd.DataFrame,
    batch_size: int,
    device: torch.device,
    labels: bool = False,
) -> Generator[tuple[pd.DataFrame, Batch], None, None]:
    """Each batch of `windows`, in order, after its rows of that table.

    No batch spans two ROIs, so rounding cannot depend on which ROIs a resumed run has left.
    """
    reader = SampleReader(store, spec, labels=labels, windows=windows)
    plan = [
        positions[start : start + batch_size]
        for positions in _stretches(windows["roi"])
        for start in range(0, len(positions), batch_size)
    ]
    with closing(prefetched(reader, plan, _BATCHES_AHEAD, device)) as batches:
        for positions, batch in zip(plan, batches, strict=True):
            yield windows.iloc[positions], batch


@torch.no_grad()
def margin_of(model: Model, spec: SampleSpec, runtime: Runtime, batch: Batch, roi: str) -> Tensor:
    """The margins, [B, y, x], of a batch from one ROI."""
    margin = runtime.margin(model, batch, spec.shape_yx)
    if margin.isnan().any():
        raise GffError(
            f"The model gives NaN for ROI {roi}. Batches are NaN where data is missing; "
            "gffzarr.models.Normalise fills that."
        )
    return margin.clamp(-LARGEST_MARGIN, LARGEST_MARGIN)


def _stretches(rois: pd.Series) -> list[np.ndarray]:
    """The positions of each stretch of one ROI."""
    codes, _ = rois.factorize()
    return np.split(np.arange(len(codes)), np.flatnonzero(np.diff(codes)) + 1)


@contextmanager
def evaluating(model: Model, device: torch.device) -> Iterator[None]:
    """Put a module in evaluation mode on `device`, and afterwards as it was."""
    module = model if isinstance(model, nn.Module) else nn.Identity()
    modes, home = {part: part.training for part in module.modules()}, device_of(module)
    try:
        module.to(device).eval()
        with explaining_full_memory(device):
            yield
    finally:
        module.to(home)
        for part, training in modes.items():
            part.training = training
