"""Which tiles and ROIs a run, a prediction or a score covers."""

import json
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from gffzarr.errors import check_known
from gffzarr.schema import COASTAL_KM
from gffzarr.store import Snapshot, digest

_TILE_FACTS = ["roi", "tile", "n_background", "n_permanent_water", "n_flooded"]


def tiles_digest(tiles: pd.DataFrame) -> str:
    """Equal for the same tiles with the same label counts, in any order and any store."""
    rows = sorted(tiles[_TILE_FACTS].to_numpy().tolist())
    return digest(json.dumps(rows).encode())


def hash_label_set(tiles: pd.DataFrame, counts: pd.DataFrame) -> str:
    """Equal for the same tiles, with as many pixels of each class before and after masking."""
    ordered = counts.sort_values(["roi", "tile"])
    truth = np.stack([ordered["tn"] + ordered["fp"], ordered["fn"] + ordered["tp"]]).astype("<i8")
    return digest(tiles_digest(tiles).encode() + truth.tobytes())


def hash_test_set(labels: str, counts: pd.DataFrame) -> str:
    """Equal for the same `label_set` with the same tiles in each stratum."""
    ordered = counts.sort_values(["roi", "tile"])
    coast, by_people = ordered["coast_km"], ordered["label_source"] == "kurosiwo"
    strata = np.array([coast <= COASTAL_KM, coast > COASTAL_KM, by_people], np.uint8)
    return digest(labels.encode() + strata.tobytes())


def tiles_of(store: Snapshot, rois: str | Collection[str] | None) -> pd.DataFrame | None:
    """The tiles of some ROIs, for `Snapshot.select`."""
    if rois is None:
        return None
    rois = [rois] if isinstance(rois, str) else rois
    check_known("ROI", rois, store.roi_table.index)
    return store.tiles[store.tiles["roi"].isin(rois)]


def coverage(
    store: Snapshot, tiles: pd.DataFrame, fold: int, split: str, include_built: bool
) -> dict[str, Any]:
    """Which ROIs of a split `tiles` covers, which it skips, and which the store lacks.

    Extras are no part of the benchmark, so they are never missed.
    """
    rois = sorted(tiles["roi"].unique())
    skipped = sorted(
        store.split_rois(fold, split, include_built).difference([*rois, *store.extras])
    )
    absent = store.absent(fold, split)
    return {
        "fold": int(fold),
        "split": split,
        "rois": rois,
        "tiles": len(tiles),
        "skipped": skipped,
        "absent": absent,
        "partial": bool(skipped or absent),
    }
