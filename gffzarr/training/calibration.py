"""From margins to probabilities: Platt scaling, fitted on validation and kept with the run.

Class weights push the softmax towards water, so it is a score and not a probability. Two numbers
correct that, which is about as many as a few dozen validation events can support.
"""

import logging
from dataclasses import asdict, dataclass, fields
from typing import Self

import numpy as np
import pandas as pd
import torch

from gffzarr.errors import InputError
from gffzarr.io import progress_bar
from gffzarr.schema import BACKGROUND, UNLABELLED, SampleSpec
from gffzarr.scoring import tiles_digest
from gffzarr.store import RecordFile, Snapshot
from gffzarr.training.inference import LARGEST_MARGIN, margins, spec_of
from gffzarr.training.run import Run
from gffzarr.training.runtime import Model, Runtime

CALIBRATION = RecordFile("calibration")
# Margins are counted in bins that are even in their inverse hyperbolic sine: 0.00008 wide near 0.
BINS = 2**18
_REACH = float(np.arcsinh(LARGEST_MARGIN))
_CENTRES = np.sinh(((np.arange(BINS) + 0.5) / BINS * 2 - 1) * _REACH)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Calibration:
    """probability = sigmoid(slope × margin + intercept). Brier scores are on the pixels fitted."""

    slope: float
    intercept: float
    pixels: int
    brier_softmax: float
    brier: float

    def probability(self, margin: np.ndarray) -> np.ndarray:
        return _sigmoid(self.slope * margin + self.intercept)

    @classmethod
    def fit(cls, counts: np.ndarray) -> Self | None:
        """By maximum likelihood from summed `histogram`s; None unless both classes occur."""
        from scipy.optimize import minimize

        if not counts.any(axis=1).all():
            return None
        filled = counts.any(axis=0)
        counts, centres = counts[:, filled], _CENTRES[filled]
        dry, wet = counts.sum(axis=1)
        share = counts.sum(axis=0) / (dry + wet)
        # Platt's softened targets keep the fit finite when the classes separate.
        water = (counts[0] / (dry + 2) + counts[1] * ((wet + 1) / (wet + 2))) / (dry + wet)
        mean = share @ centres
        spread = max(np.sqrt(share @ (centres - mean) ** 2), 1e-3)
        design = np.stack([(centres - mean) / spread, np.ones_like(centres)])

        def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
            logit = line @ design
            gradient = design @ (share * _sigmoid(logit) - water)
            return share @ np.logaddexp(0, logit) - water @ logit, gradient

        # A slope below 0 would rank pixels against the model's own classes.
        line = minimize(
            loss, [0, np.log(wet / dry)], jac=True, bounds=[(0, None), (None, None)], tol=1e-13
        ).x
        briers = (
            float((counts[0] @ p**2 + counts[1] @ (1 - p) ** 2) / (dry + wet))
            for p in (_sigmoid(centres), _sigmoid(line @ design))
        )
        slope = float(line[0] / spread)
        return cls(slope, float(line[1] - slope * mean), int(dry + wet), *briers)


def _sigmoid(logit: np.ndarray) -> np.ndarray:
    return torch.from_numpy(logit).sigmoid().numpy()


def histogram(margin: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """[background or water, bin]: how many labelled pixels have each margin."""
    bins = ((margin.asinh() / _REACH + 1) * (BINS / 2)).int().clamp_(0, BINS - 1)
    row = (labels != BACKGROUND).int() + (labels == UNLABELLED).int()
    return torch.bincount((row * BINS + bins).ravel(), minlength=3 * BINS).view(3, BINS)[:2]


def calibrate(
    model: Model,
    spec: SampleSpec,
    runtime: Runtime,
    store: Snapshot,
    tiles: pd.DataFrame,
    batch_size: int,
    progress: bool = False,
) -> Calibration | None:
    """The calibration on `tiles`; None unless their labels hold both water and background."""
    counts = torch.zeros(2, BINS, dtype=torch.int64, device=runtime.device)
    with progress_bar("Calibrating", len(tiles), progress) as advance:
        for batch, margin in margins(model, spec, runtime, store, tiles, batch_size, labels=True):
            counts += histogram(margin, batch["floodmap"])
            advance(len(margin))
    calibration = Calibration.fit(counts.cpu().numpy().astype(float))
    if calibration is None:
        _log.warning("The validation labels hold one class only, so there is no probability.")
    return calibration


def kept_calibration(run: Run, weights: str) -> Calibration | None:
    """What the run holds for the weights with this digest."""
    record = CALIBRATION.read(run.storage)
    if record is None or record["weights"] != weights:
        return None
    return Calibration(**{field.name: record[field.name] for field in fields(Calibration)})


def calibrate_run(
    run: Run, model: Model, runtime: Runtime, store: Snapshot, progress: bool
) -> Calibration | None:
    """The calibration on the very tiles that the run was validated on."""
    tiles = store.tiles[store.tiles["roi"].isin(run.record["data"]["val"]["rois"])]
    if tiles_digest(tiles) != run.record["tile_sets"]["val"]:
        raise InputError(
            f"The run at {run.storage} is not calibrated, and this store lacks its validation "
            "tiles. Finish it with train, on validation labels of both classes, or pass "
            "`probability=False`."
        )
    size = run.settings.batch_size
    return calibrate(model, spec_of(model), runtime, store, tiles, size, progress)


def keep_calibration(run: Run, runtime: Runtime, store: Snapshot, progress: bool) -> None:
    """Calibrate the run's weights, unless that has been done."""
    model, weights = run.model_and_digest(trust=run.settings.model)
    if kept_calibration(run, weights) is None and (
        calibration := calibrate_run(run, model, runtime, store, progress)
    ):
        CALIBRATION.write(run.storage, asdict(calibration) | {"weights": weights})
