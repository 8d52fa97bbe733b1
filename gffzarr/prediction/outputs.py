"""The folder or prefix that `predict` writes.

predictions.json   what is covered; written first, and marked complete last
rois/<id>.zarr     a cube for each ROI: shards, then metadata, then its manifest
cog/               `<id>.tif`, `<id>-probability.tif` and `<id>-spread.tif`, copied from the cubes
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from gffzarr.errors import InputError
from gffzarr.grid import Window
from gffzarr.io import PARTIAL, Storage, progress_bar
from gffzarr.prediction.blending import windows_of
from gffzarr.prediction.ensembles import TilePrediction
from gffzarr.schema import PROBABILITY, SHARD, SPREAD, WATER
from gffzarr.scoring import PREDICTIONS
from gffzarr.store import CubeReader, CubeWriter, Roi, cube_path, manifest_key, remove_cube
from gffzarr.training import Calibration

_COG_KEYS = {
    WATER.name: "cog/{}.tif",
    PROBABILITY.name: "cog/{}-probability.tif",
    SPREAD.name: "cog/{}-spread.tif",
}


def begin(storage: Storage, record: Mapping[str, Any], overwrite: bool) -> list[str]:
    """Record these predictions in a claimed place, and give the ROIs that are there already."""
    old = PREDICTIONS.read(storage)
    if storage.local:
        for leftover in Path(storage.root).rglob(f".*{PARTIAL}"):
            leftover.unlink()
    if old and not (overwrite and old["complete"]):
        # Only a run's weights are known to be the same from one call to the next.
        if record["weights"] and all(old.get(key) == value for key, value in record.items()):
            return [roi for roi in record["rois"] if _finished(storage, cube_path(roi))]
        if not overwrite and (old["complete"] or old.get("weights")):
            raise InputError(
                f"{storage} holds other predictions. Choose a new place, or replace them with "
                "`overwrite=True`."
            )
    if old:
        # Until the old cubes are gone, the record must match neither them nor the new ones.
        PREDICTIONS.write(storage, {"complete": False, "rois": old["rois"]})
        for roi in old["rois"]:
            _remove(storage, roi)
    PREDICTIONS.write(storage, {**record, "complete": False})
    return []


def _finished(storage: Storage, path: str) -> bool:
    """Deleting a cube by hand leaves its manifest, which then goes too."""
    if not storage.exists(f"{path}/zarr.json"):
        storage.delete([manifest_key(path)])
    return storage.exists(manifest_key(path))


def _remove(storage: Storage, roi: str) -> None:
    """Metadata goes first: a Zarr reader would take a missing shard for fill."""
    path = cube_path(roi)
    nodes = ("", "fine/", *(f"fine/{name}/" for name in _COG_KEYS))
    storage.delete([manifest_key(path), *(f"{path}/{node}zarr.json" for node in nodes)])
    storage.delete(key.format(roi) for key in _COG_KEYS.values())
    remove_cube(storage, path)


def _by_shard(
    tiles: Sequence[Window], predicted: Iterable[TilePrediction]
) -> Iterator[tuple[Window, list[TilePrediction]]]:
    """Each shard with the tiles that touch it, as soon as the last of them has come."""
    awaited = Counter(shard for tile in set(tiles) for shard in tile.blocks(SHARD))
    held = defaultdict(list)
    for tile in predicted:
        for shard in tile.window.blocks(SHARD):
            held[shard].append(tile)
            if len(held[shard]) == awaited[shard]:
                yield shard, held.pop(shard)


def write_cube(
    storage: Storage,
    roi: Roi,
    tiles: pd.DataFrame,
    predicted: Iterable[TilePrediction],
    calibrations: Sequence[Calibration],
) -> None:
    """Write one ROI's predictions as a Zarr cube.

    `calibrations` has one for each member, or none if there is no probability.
    """
    fitted = asdict(calibrations[0]) if len(calibrations) == 1 else {}
    attributes = {f"calibration_{name}": value for name, value in fitted.items()}
    writer = CubeWriter(storage, cube_path(roi.id), roi, {PROBABILITY.name: attributes})
    names = [WATER.name, PROBABILITY.name] if calibrations else [WATER.name]
    if len(calibrations) > 1:
        names.append(SPREAD.name)
    written = [
        writer.write_shard(name, shard, ((t.window, getattr(t, name)[None]) for t in held))
        for shard, held in _by_shard(windows_of(tiles), predicted)
        for name in names
    ]
    writer.publish(written, {name: tiles[name].to_numpy() for name in ("row", "col")})


def write_cogs(storage: Storage, rois: Sequence[str], progress: bool) -> None:
    """Write the GeoTIFFs of those ROIs that have none yet."""
    from gffzarr.store import export_layer

    with progress_bar("Writing COGs", len(rois), progress) as advance:
        for roi in rois:
            cube = CubeReader(storage, cube_path(roi))
            for name in cube.layers:
                if not storage.exists(key := _COG_KEYS[name].format(roi)):
                    export_layer(cube, name, storage, key)
            advance(1)
