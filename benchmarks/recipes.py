"""The evidence for `scaling` and the recommended recipe: small models, on held-out ROIs.

python -m benchmarks.recipes chips [--shared ../shared]
python -m benchmarks.recipes invented

The chips' radar was taken during the flood, so their scores measure water mapping and no forecast.
"""

import argparse
import statistics
import zipfile
from collections.abc import Iterable, Mapping
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import gffzarr
from benchmarks import common
from gffzarr.scoring import TITLES, pool
from gffzarr.store import Snapshot
from gffzarr.training import Settings

Variants = Mapping[str, Mapping[str, Any]]
_RECOMMENDED = Settings.load("recommended")
RECOMMENDED = _RECOMMENDED.model_dump(include=_RECOMMENDED.model_fields_set)
RECIPES = {"paper": {}, "scaled": {"scaling": RECOMMENDED["scaling"]}, "recommended": RECOMMENDED}

_ON_CHIPS = {"inputs": ["s1"], "batch_size": 4, "epochs": 8, "learning_rate_decay": 0.85}
CHIP_MODELS = {
    "logistic": {**_ON_CHIPS, "model": "logistic", "learning_rate": 0.05},
    "utae": {
        **_ON_CHIPS,
        "sizes": {"width": 8, "stride": 4, "padding": "zeros"},
        "learning_rate": 0.01,
    },
}


def held_out_score(
    store: Snapshot, settings: Settings, folds: Iterable[int], seed: int
) -> Mapping[str, Any]:
    """Train on each fold, and score the pixels of all their test sets together."""
    counts = []
    for fold in folds:
        with TemporaryDirectory() as scratch:
            run = gffzarr.train(store, Path(scratch, "run"), settings, fold=fold, seed=seed)
            gffzarr.predict(run, store, Path(scratch, "out"), probability=False)
            counts.append(gffzarr.evaluate(store, Path(scratch, "out")).counts)
    return pool(pd.concat(counts)) or {}


def compare(
    store: Snapshot,
    base: Mapping[str, Any] | str,
    variants: Variants,
    folds: Iterable[int],
    seeds: int,
    metric: str,
) -> None:
    """Print a row for each variant of the base settings: the mean score, and each seed's."""
    for name, changes in variants.items():
        settings = Settings.load(base, **changes)
        scores = [held_out_score(store, settings, folds, seed)[metric] for seed in range(seeds)]
        each = ", ".join(f"{score:.3f}" for score in scores)
        mean = statistics.mean(scores)
        print(f"{settings.model:9}{name:16}{TITLES[metric]} {mean:.3f} ({each})", flush=True)


def chip_store(shared: Path) -> Snapshot:
    from gffzarr.ingest import ingest
    from tests.support import real_release

    folder = common.DATA / "store-chips"
    if not folder.exists():
        with TemporaryDirectory() as release:
            for name, data in real_release.build(shared).zips.items():
                if name != "extras.zip":
                    zipfile.ZipFile(BytesIO(data)).extractall(release)
            ingest(release, folder, progress=False)
    return Snapshot.open(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["chips", "invented"])
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if options.data == "invented":
        store = Snapshot.open(common.store(60, 4, days=24))
        compare(store, "utae-small", RECIPES, [0], options.seeds, "f1")
        return
    store = chip_store(options.shared)
    # Logistic regression starts from zero, so a seed would change only the order of its tiles.
    compare(store, CHIP_MODELS["logistic"], RECIPES, range(5), 1, "iou")
    compare(store, CHIP_MODELS["utae"], RECIPES, range(5), options.seeds, "iou")


if __name__ == "__main__":
    main()
