"""Running a model over windows. A margin is the water logit less the background logit."""

from collections.abc import Generator, Iterator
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
from gffzarr.training.runtime import Model, Runtime

_BATCHES_AHEAD = 8
# Infinite logits are certainty. A finite stand-in can be blended.
LARGEST_MARGIN = 1e4


def device_of(model: nn.Module) -> torch.device | None:
    return next((tensor.device for tensor in (*model.parameters(), *model.buffers())), None)


def spec_of(model: Model, spec: SampleSpec | None = None) -> SampleSpec:
    """What to read for a model: `spec`, its own or the default, less the answers."""
    own = getattr(model, "spec", None)
    spec = spec or (own if isinstance(own, SampleSpec) else SampleSpec())
    inputs = tuple(name for name in spec.inputs if name not in WITHHELD)
    return replace(spec, inputs=inputs, bands={n: b for n, b in spec.bands.items() if n in inputs})


def margins(
    model: Model,
    spec: SampleSpec,
    runtime: Runtime,
    store: Snapshot,
    windows: pd.DataFrame,
    batch_size: int,
    labels: bool = False,
) -> Generator[tuple[Batch, Tensor], None, None]:
    """Each batch of `windows`, in order, with its margins, [B, y, x].

    No batch spans two ROIs, so rounding cannot depend on which ROIs a resumed run has left.
    """
    reader = SampleReader(store, spec, labels=labels, windows=windows)
    plan = [
        (roi, positions[start : start + batch_size])
        for roi, positions in _runs(windows["roi"])
        for start in range(0, len(positions), batch_size)
    ]
    batches = prefetched(reader, (rows for _, rows in plan), _BATCHES_AHEAD, runtime.device)
    with _evaluating(model, runtime.device), closing(batches):
        for (roi, _), batch in zip(plan, batches, strict=True):
            with torch.no_grad():
                margin = runtime.margin(model, batch, spec.shape_yx)
            if margin.isnan().any():
                raise GffError(
                    f"The model gives NaN for ROI {roi}. Batches are NaN where data is missing; "
                    "gffzarr.models.Normalise fills that."
                )
            yield batch, margin.clamp_(-LARGEST_MARGIN, LARGEST_MARGIN)


def _runs(rois: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    codes, names = rois.factorize()
    parts = np.split(np.arange(len(codes)), np.flatnonzero(np.diff(codes)) + 1)
    return zip(names, parts, strict=True)


@contextmanager
def _evaluating(model: Model, device: torch.device) -> Iterator[None]:
    """Put a module in evaluation mode on `device`, and afterwards as it was."""
    module = model if isinstance(model, nn.Module) else nn.Identity()
    modes, home = {part: part.training for part in module.modules()}, device_of(module)
    try:
        module.to(device).eval()
        yield
    finally:
        module.to(home)
        for part, training in modes.items():
            part.training = training
