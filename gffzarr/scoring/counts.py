"""Integer confusion counts for each tile. Every score derives from sums of these."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gffzarr.schema import (
    BACKGROUND,
    FLOOD,
    JRC_WATER,
    PERMANENT_WATER,
    UNLABELLED,
    WORLDCOVER_WATER,
)


class Mask(NamedTuple):
    """The class of a layer that tells where permanent water is. No score counts those pixels."""

    layer: str
    value: int
    title: str


MASKS: Mapping[str, Mask] = {
    "worldcover": Mask("worldcover", WORLDCOVER_WATER, "WorldCover class 80"),
    "jrc": Mask(JRC_WATER.name, 3, "JRC yearly water class 3"),
}
# Rows are truth and columns are predicted, background first.
CELLS = ["tn", "fp", "fn", "tp"]
# The same with the labels' own permanent water as the mask, for the Kuro Siwo columns.
LABEL_CELLS = [f"label_{cell}" for cell in CELLS]
COLUMNS = CELLS + LABEL_CELLS


def count_tiles(labels: np.ndarray, permanent: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """[tile, column] from arrays [tile, y, x]. Any prediction but background is water.

    Pixels are packed 64 to a word, and tiles counted together so that threads seldom swap the GIL.
    """

    def bits(flags: np.ndarray) -> np.ndarray:
        return np.packbits(flags).view(np.uint64).reshape(len(flags), -1)

    labelled, water = bits(labels != UNLABELLED), bits(labels != BACKGROUND)
    wet = bits(predicted != BACKGROUND)
    cells = np.stack([~water & ~wet, ~water & wet, water & ~wet, water & wet], axis=1)
    scored = labelled[:, None] & ~np.stack([bits(permanent), bits(labels == PERMANENT_WATER)], 1)
    ones = np.bitwise_count(scored[:, :, None] & cells[:, None])
    return ones.sum(axis=-1, dtype=np.int32).reshape(len(labels), len(COLUMNS)).astype(np.int64)


def find_fault(labels: np.ndarray, predicted: np.ndarray) -> str | None:
    """Why a prediction cannot be scored, if it cannot."""
    if predicted.dtype == np.uint8 and predicted.max() <= FLOOD:
        return None
    other = (predicted != BACKGROUND) & (predicted != PERMANENT_WATER) & (predicted != FLOOD)
    values = predicted[other]
    missing = (values == UNLABELLED) | np.isnan(values)
    if not missing.all():
        return f"holds {values[~missing][0]:g}, which is neither 0 (background) nor 1 or 2 (water)"
    if gaps := np.count_nonzero(labels[other] != UNLABELLED):
        return f"has no prediction for {gaps} labelled pixels"
    return None
