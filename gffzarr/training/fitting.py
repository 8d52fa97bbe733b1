"""`train`: choosing the data, building the model and setting the loop going."""

import logging
from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch

from gffzarr import models
from gffzarr.errors import InputError, check_known, some
from gffzarr.io import Location, Storage
from gffzarr.schema import SampleSpec
from gffzarr.scoring import coverage, tiles_digest
from gffzarr.store import Snapshot
from gffzarr.stream import loader
from gffzarr.training.calibration import keep_calibration
from gffzarr.training.loop import Trainer
from gffzarr.training.ranks import Ranks, own_device
from gffzarr.training.run import Run
from gffzarr.training.runtime import Runtime
from gffzarr.training.settings import Settings, SettingsSource

_log = logging.getLogger(__name__)


def train(
    store: Location | Snapshot,
    run: Location,
    settings: SettingsSource = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    **overrides: Any,
) -> Run:
    """Fit and calibrate a model on a fold, and keep it in `run`, a folder or URL. It resumes.

    `settings` is a `Settings`, a mapping or a YAML file; keywords override single settings.
    Under `torchrun`, or in a process group, the processes share each batch.
    """
    settings = Settings.load(settings, **overrides)
    runtime = Runtime.choose(own_device(settings.device), settings.precision)
    ranks = Ranks.join(runtime.device)
    if settings.batch_size % ranks.count:
        raise InputError(
            f"A batch of {settings.batch_size} cannot be shared among {ranks.count} processes. "
            f"Make batch_size a multiple of {ranks.count}."
        )
    store = Snapshot.open(store, storage_options)
    storage = store.storage.beside(run, storage_options)
    fitted = _fit(store, storage, settings, runtime, ranks, progress)
    if ranks.leads:
        keep_calibration(fitted, runtime, store, progress)
    return fitted


def _fit(
    store: Snapshot,
    storage: Storage,
    settings: Settings,
    runtime: Runtime,
    ranks: Ranks,
    progress: bool,
) -> Run:
    with runtime.seeded(settings.seed):
        model = models.build(settings.model, settings.spec, **settings.sizes)
        tiles = {split: _select(store, settings, model.spec, split) for split in ("train", "val")}
        rois = tiles["train"]["roi"].unique()
        model.normalise.set_statistics(store.statistics(settings.fold, rois=rois))
        record = _describe(store, settings, model, tiles)
        if record["tile_sets"] != ranks.from_leader(record["tile_sets"]):
            raise InputError(f"Process {ranks.rank} finds other tiles. Give all the same store.")
        if settings.validation_batches:
            tiles["val"] = tiles["val"].head(settings.validation_batches * settings.batch_size)
        batches = {
            split: loader(
                store,
                settings.fold,
                split,
                settings.batch_size // ranks.count,
                settings.seed,
                spec=model.spec,
                tiles=rows,
                device=runtime.device,
                oversample_flooded=settings.oversample_flooded if split == "train" else 1.0,
                rank=ranks.rank,
                world_size=ranks.count,
                include_built=settings.include_built,
                cache_dir=settings.cache_dir,
            )
            for split, rows in tiles.items()
        }
        started = Run.begin(storage, record) if ranks.leads else Run(storage, record)
        Trainer(started, model, runtime, ranks, batches["train"], batches["val"]).fit(progress)
    return started


def _select(store: Snapshot, settings: Settings, spec: SampleSpec, split: str) -> pd.DataFrame:
    among = None
    if split == "train" and settings.label_sources is not None:
        sources = store.roi_table["label_source"]
        check_known("label source", settings.label_sources, sources.unique())
        among = store.tiles[store.tiles["roi"].map(sources).isin(settings.label_sources)]
    if absent := store.absent(settings.fold, split):
        _log.warning("The %s split lists ROIs that the store lacks: %s", split, some(absent))
    return store.select(
        settings.fold,
        split,
        tiles=among,
        needs=(*spec.inputs, "floodmap"),
        skip_incomplete=settings.skip_incomplete,
        include_built=settings.include_built,
    )


def _describe(
    store: Snapshot, settings: Settings, model: models.Baseline, tiles: Mapping[str, pd.DataFrame]
) -> dict[str, Any]:
    rois = store.roi_table.loc[pd.concat(tiles.values())["roi"].unique()]
    conventions = rois.groupby("backscatter").groups if "s1" in model.spec.inputs else {}
    if len(conventions) > 1:
        kinds = "; ".join(f"{name}: {some(ids, 3)}" for name, ids in conventions.items())
        raise InputError(
            f"The radar of these ROIs follows different backscatter conventions ({kinds}). "
            "Train on ROIs of one convention, or leave s1 out of inputs."
        )
    return {
        "settings": settings.model_dump(),
        "normalisation": model.normalise.describe(),
        "store": store.identity,
        "backscatter": list(conventions),
        "data": {
            split: coverage(store, rows, settings.fold, split, settings.include_built)
            for split, rows in tiles.items()
        },
        "tile_sets": {split: tiles_digest(rows) for split, rows in tiles.items()},
        "torch": str(torch.__version__),
    }
