"""`forecast`: build what a model needs, run it, and write the maps."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gffzarr import build as building
from gffzarr.build import Recipe
from gffzarr.errors import InputError, RoiConflict, StoreError, check_known, some
from gffzarr.forecast import products
from gffzarr.io import Location, Storage, active_client, with_folder
from gffzarr.prediction import predict
from gffzarr.schema import LAYERS, SampleSpec
from gffzarr.store import CubeReader, RecordFile, Snapshot, cube_path
from gffzarr.stream import choose_device
from gffzarr.training import Run, kept_calibration, spec_of

RECORD = RecordFile("forecast")
_SOURCE_KEYS = ("sources", "cache", "cache_gb", "invented")

Day = datetime.date | str
SourceSettings = Location | Mapping[str, Any] | None


@dataclass(frozen=True)
class Forecast:
    """`mapped` is the share of the box that has a forecast; the rest lacks radar or land cover."""

    date: str
    radar_date: str
    flood_km2: float
    expected_flood_km2: float
    permanent_water_km2: float
    mapped: float
    files: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"{self.date}: {self.flood_km2:,.1f} km² of flood is outlined, and "
            f"{self.expected_flood_km2:,.1f} km² is expected. The forecast covers "
            f"{self.mapped:.0%} of the box, from radar of {self.radar_date}.\n"
            + "\n".join(self.files)
        )


def _recipe(
    run: Run, spec: SampleSpec, bbox: Any, date: Day, issued: Day | None, sources: SourceSettings
) -> Recipe:
    sources, folder = with_folder({} if sources is None else sources)
    values = {key: sources[key] for key in _SOURCE_KEYS if key in sources} | {
        "bbox": bbox,
        "date": date,
        "layers": [*spec.inputs, "worldcover"],
        "days": spec.days,
        "window_degrees": spec.window_degrees,
    }
    # A misspelt key, or sources that are not under `sources`, must not mean the defaults.
    check_known("recipe key", sources, Recipe.model_fields)
    if issued is None and spec.issue_days_before:
        day = Recipe.load(values, folder).last_day
        issued = day - datetime.timedelta(spec.issue_days_before)
    recipe = Recipe.load(values | {"onset": issued}, folder)
    # `build` gives the plain id to an ROI of this box and day, which is not ours to replace.
    recipe = recipe.model_copy(update={"id": f"forecast-{recipe.roi_id}"})
    trained, given = run.record["backscatter"], recipe.sources.s1.backscatter
    if trained and given not in trained:
        raise InputError(
            f"The run was trained on {some(trained)} radar, and these sources give {given}. "
            "Change sources.s1.harmonise, or train a run on that convention."
        )
    return recipe


def _bands(spec: SampleSpec) -> dict[str, tuple[str, ...]]:
    return {name: spec.bands_of(name) for name in spec.inputs if LAYERS[name].scale != "fine"}


def _open(run: Run | Location, options: Mapping[str, Any] | None) -> Run:
    return run if isinstance(run, Run) else Run.open(run, options)


def dry_run(
    run: Run | Location,
    *,
    bbox: Sequence[float] | str,
    date: Day,
    issued: Day | None = None,
    sources: SourceSettings = None,
    trust: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> building.Preview:
    """What `forecast` would fetch, and what it lacks."""
    run = _open(run, storage_options)
    spec = spec_of(run.model(trust), None)
    recipe = _recipe(run, spec, bbox, date, issued, sources)
    return building.dry_run(recipe, bands=_bands(spec))


def forecast(
    run: Run | Location,
    out: Location,
    *,
    bbox: Sequence[float] | str,
    date: Day,
    issued: Day | None = None,
    sources: SourceSettings = None,
    threshold: float = 0.5,
    store: Location | None = None,
    trust: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Forecast:
    """Write the flood probability, classes, polygons and a map of one day to `out`.

    `bbox` is west, south, east and north. Radar is from before `issued`, by default `date`.
    `sources` is a recipe, as a file or a mapping, of which the sources and cache are used.
    The model's inputs are kept only if `store` is given. `trust` is as for `predict`.
    """
    if not 0 < threshold < 1:
        raise InputError(f"threshold is a probability between 0 and 1, not {threshold}.")
    choose_device(device)
    if active_client() is not None and store is None:
        raise InputError("On a cluster, give `store=` a place that the workers can write to.")
    run, storage = _open(run, storage_options), Storage(out, storage_options)
    model, weights = run.model_and_digest(trust)
    spec = spec_of(model, None)
    recipe = _recipe(run, spec, bbox, date, issued, sources)
    old = RECORD.read_before_writing(storage)
    if old and old["complete"] and not overwrite:
        raise InputError(
            f"{storage} holds a forecast. Choose a new place, or use `overwrite=True`."
        )
    if kept_calibration(run, weights) is None:
        raise InputError(
            f"The run at {run.storage} is not calibrated. Finish it with `gffzarr train`, on a "
            "fold whose validation split has both water and land."
        )
    with TemporaryDirectory(prefix="gffzarr-forecast-") as scratch:
        place = storage.beside(store or f"{scratch}/inputs")
        if not old and place.url.startswith(f"{storage.url}/"):
            RECORD.write(storage, {"complete": False})
        try:
            roi = building.build(
                recipe,
                place.url,
                replace=overwrite,
                bands=_bands(spec),
                storage_options=storage_options,
                progress=progress,
            ).roi
        except RoiConflict as error:
            raise StoreError(f"{error.fact} Use `overwrite=True` to replace it.") from None
        inputs, predictions = Snapshot(place), Storage(f"{scratch}/predictions")
        record = predict(
            run,
            inputs,
            predictions.url,
            split="all",
            rois=[roi.id],
            overlap=True,
            trust=trust,
            device=device,
            progress=progress,
        )
        drafts = Path(scratch, "drafts")
        drafts.mkdir()
        cubes = inputs.reader(roi.id), CubeReader(predictions, cube_path(roi.id))
        totals = products.write_all(drafts, *cubes, recipe.geometry, threshold)
        names = sorted(path.name for path in drafts.iterdir())
        result = Forecast(
            str(recipe.date),
            f"{roi.pre_date:%Y-%m-%d}",
            *totals,
            files=tuple(f"{storage}/{name}" for name in names),
        )
        RECORD.write(storage, {"complete": False})
        storage.delete(names)
        for name in names:
            storage.write_file(name, drafts / name)
        layers = {name: dict(cubes[0].record(name).attributes) for name in cubes[0].layers}
    about = {"bbox": recipe.bbox, "threshold": threshold, "inputs": layers, "files": names}
    made_by = {key: record[key] for key in ("weights", "calibration")}
    RECORD.write(storage, {**asdict(result), **about, **made_by, "complete": True})
    return result
