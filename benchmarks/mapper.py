"""The default mapper against people's labels on real Sentinel-1 chips, beside a fixed rule.

The folder is searched for Sen1Floods11's `X_S1Hand.tif` with `X_LabelHand.tif`, for Cloud to
Street and Microsoft's `X_vv.tif` and `X_vh.tif` with `X.tif`, and for TerraMesh's `X_S1RTC.tif`
with `X_LULC.tif`, without which the chip is taken to be dry. Unmapped pixels count as dry.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import rasterio
from scipy import ndimage

from gffzarr.labels import Threshold, label

MOST_FALSE_WATER = 0.01
# The values among which each chip's constants are chosen, on the other chips alone.
CANDIDATES = [
    Threshold(darkest_land_db=land, brightest_water_db=water, contrast_db=contrast)
    for land, water, contrast in product((-26, -25, -24, -23), (-20, -19, -18), (5.5, 6, 6.5, 7))
]


class Chip(NamedTuple):
    """`truth` is 1 for water, 0 for land, and -1 where there is no label or no radar."""

    name: str
    files: tuple[Path, ...]
    vh_db: np.ndarray
    truth: np.ndarray


def _read(path: Path) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read(file.count, masked=True, out_dtype="f4").filled(np.nan)


def chips_in(folder: Path) -> Iterator[Chip]:
    for path in sorted(folder.rglob("*.tif")):
        name, _, kind = path.stem.rpartition("_")
        files: tuple[Path, ...] = (path,)
        if kind == "S1Hand":
            truth = _read(path.with_stem(f"{name}_LabelHand"))
        elif kind == "vv":
            files, truth = (path, path.with_stem(f"{name}_vh")), _read(path.with_stem(name))
        elif kind == "S1RTC":
            cover = path.with_stem(f"{name}_LULC")
            truth = _read(cover) == 1 if cover.exists() else np.zeros_like(_read(path))
        else:
            continue
        vh_db = _read(files[-1])
        known = np.isin(truth, (0, 1)) & np.isfinite(vh_db)
        if known.any():
            yield Chip(name, files, vh_db, np.where(known, truth, -1))


def fixed_rule(chip: Chip) -> np.ndarray:
    """VH under -22 dB, averaged over 5×5 pixels."""
    seen = np.isfinite(chip.vh_db)
    total, share = (ndimage.uniform_filter(a, 5) for a in (np.nan_to_num(chip.vh_db), 1.0 * seen))
    return total < -22 * share


def mapped(chip: Chip, mapper: Threshold) -> np.ndarray:
    return np.isin(label(chip.files, mapper=mapper).floodmap.read(), (1, 2))


def counts(chip: Chip, water: np.ndarray) -> np.ndarray:
    """Hits, misses, false water and true land."""
    wet, dry = chip.truth == 1, chip.truth == 0
    return np.array([np.sum(t & w) for t in (wet, dry) for w in (water, ~water)])


def pooled_iou(table: np.ndarray) -> float:
    """Of `counts`, [chip, 4]."""
    return table[:, 0].sum() / table[:, :3].sum()


def false_water(table: np.ndarray) -> np.ndarray:
    """The share of each dry chip that is called water."""
    dry = table[table[:, :2].sum(axis=1) == 0]
    return dry[:, 2] / dry.sum(axis=1)


def leave_one_out(chips: list[Chip]) -> np.ndarray:
    """Each chip's counts under the constants with the best pooled IoU on the others.

    Constants that put too much water on one of the other dry chips come last.
    """
    tables = np.array([[counts(c, mapped(c, mapper)) for c in chips] for mapper in CANDIDATES])
    rows = []
    for left in range(len(chips)):
        others = np.delete(tables, left, axis=1)
        merits = [((false_water(t) < MOST_FALSE_WATER).all(), pooled_iou(t)) for t in others]
        rows.append(tables[merits.index(max(merits)), left])
    return np.array(rows)


def _column(chips: list[Chip], table: np.ndarray) -> pd.Series:
    wet = table[:, :2].sum(axis=1) > 0
    names, ious = np.array([chip.name for chip in chips]), table[wet, 0] / table[wet, :3].sum(1)
    figures = {"IoU, pooled": pooled_iou(table), "IoU, mean of wet chips": ious.mean()}
    figures |= zip((f"IoU, {name}" for name in names[wet]), ious, strict=True)
    percents = 100 * false_water(table)
    figures |= zip((f"False water %, {name}" for name in names[~wet]), percents, strict=True)
    return pd.Series(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    chips = list(chips_in(parser.parse_args().folder))
    if len(chips) < 2:
        parser.error("The folder needs at least two labelled chips.")
    tables = {
        "Fixed rule": np.array([counts(chip, fixed_rule(chip)) for chip in chips]),
        "Default": np.array([counts(chip, mapped(chip, Threshold())) for chip in chips]),
        "Left out": leave_one_out(chips),
    }
    print(pd.DataFrame({name: _column(chips, table) for name, table in tables.items()}).round(3))


if __name__ == "__main__":
    main()
