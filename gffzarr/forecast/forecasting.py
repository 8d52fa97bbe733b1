"""`forecast`: build what the models need, run them for each day, and write the maps."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gffzarr import build as building
from gffzarr.errors import InputError
from gffzarr.forecast import folder, products
from gffzarr.forecast.districts import WHOLE_AREA, District, read_districts, tabulate
from gffzarr.forecast.exposure import read_exposure
from gffzarr.forecast.familiar import check_familiar
from gffzarr.forecast.inputs import Inputs
from gffzarr.forecast.members import Members
from gffzarr.forecast.request import Request, Runs, SourceSettings
from gffzarr.forecast.result import Forecast
from gffzarr.io import Location, Storage, active_client
from gffzarr.training import Runtime

Day = datetime.date | str


def dry_run(
    run: Runs,
    *,
    date: Day,
    bbox: Sequence[float] | str | None = None,
    area: Location | None = None,
    area_layer: str | None = None,
    until: Day | None = None,
    issued: Day | None = None,
    radar_before: Day | None = None,
    sources: SourceSettings = None,
    offline: bool = False,
    trust: str | Sequence[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> building.Preview:
    """List what `forecast` would fetch with these arguments, and what it lacks."""
    choices: dict[str, Any] = {
        "bbox": bbox,
        "area": area,
        "area_layer": area_layer,
        "offline": offline,
    }
    choices |= {"date": date, "until": until, "issued": issued, "radar_before": radar_before}
    request = Request.of(run, choices, sources, trust, storage_options)
    return building.dry_run(request.recipe, bands=request.bands)


def forecast(
    run: Runs,
    out: Location,
    *,
    date: Day,
    bbox: Sequence[float] | str | None = None,
    area: Location | None = None,
    area_layer: str | None = None,
    until: Day | None = None,
    issued: Day | None = None,
    radar_before: Day | None = None,
    sources: SourceSettings = None,
    offline: bool = False,
    members: int = 1,
    rain_factor: float | Sequence[float] = 1,
    districts: Location | None = None,
    district_field: str | None = None,
    exposure: Location | None = None,
    exposure_field: str | None = None,
    threshold: float = 0.5,
    extrapolate: bool = False,
    store: Location | None = None,
    trust: str | Sequence[str] | None = None,
    device: str = "auto",
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Forecast:
    """Write maps of the probability of flood on each day from `date` to `until`, to `out`.

    The place is `bbox` (west, south, east, north), or `area`, a file of polygons. Nothing that was
    observed or published from the day `issued` on is used; `radar_before` limits only the radar.
    `sources` is a recipe, as a file or a mapping, of which the sources and cache are used. With
    `offline`, no provider is contacted.

    `run` and `rain_factor` may be lists, and `members` counts members of the weather ensemble.
    Every combination of the three is run, and the maps are their mean and spread.

    `districts` (polygons, named by `district_field`) and `exposure` (a raster of counts, or points
    weighted by `exposure_field`) give a table of what floods on each day. `extrapolate` accepts
    inputs far outside those of the training. The inputs are kept only if `store` is given.
    `trust` is as for `predict`.
    """
    if not 0 < threshold < 1:
        raise InputError(f"threshold is a probability between 0 and 1, not {threshold}.")
    runtime = Runtime.choose(device, "auto")
    if active_client() is not None and store is None:
        raise InputError("On a cluster, give `store=` a place that the workers can write to.")
    if (district_field and not districts) or (exposure_field and not exposure):
        raise InputError("A field names a column of `districts=` or `exposure=`; give that file.")
    choices: dict[str, Any] = {
        "bbox": bbox,
        "area": area,
        "area_layer": area_layer,
        "offline": offline,
    }
    choices |= {"date": date, "until": until, "issued": issued, "radar_before": radar_before}
    request = Request.of(run, choices, sources, trust, storage_options)
    recipe, shape = request.recipe, request.recipe.geometry
    team = Members(request, members, np.atleast_1d(rain_factor).tolist())
    counts = read_exposure(exposure, exposure_field, shape, storage_options) if exposure else None
    regions = read_districts(districts, district_field, shape, storage_options) if districts else []
    if counts and not regions:
        regions = [District(1, WHOLE_AREA, shape)]
    storage = Storage(out, storage_options)
    folder.check_replaceable(storage, folder.RECORD.read_before_writing(storage), overwrite)
    if store is None:
        building.check_ready(recipe, list(recipe.layers), request.bands)
    with (
        folder.RECORD.claim(storage) as (storage, old),
        TemporaryDirectory(prefix="gffzarr-forecast-") as scratch,
    ):
        folder.check_replaceable(storage, old, overwrite)
        place = storage.beside(store or f"{scratch}/inputs")
        if not old and place.url.startswith(f"{storage.url}/"):
            folder.RECORD.write(storage, {"complete": False})
        inputs = Inputs(team, place, overwrite, progress)
        if not extrapolate:
            check_familiar(request.runs, inputs.cube, inputs.weathers)
        drafts = Path(scratch, "drafts")
        # A forecast of one day is published without its series.
        path = (drafts if until else Path(scratch)) / products.SERIES
        series, result = inputs.predict(path, runtime, threshold, progress)
        table = tabulate(series, regions, counts) if regions else None
        names = products.write_all(drafts, series, result, threshold, regions, table)
        record = asdict(result) | {
            "bbox": recipe.bbox or shape.bounds,
            "threshold": threshold,
            "inputs": {name: dict(layer.attributes) for name, layer in inputs.cube.layers.items()},
            "files": names,
            "notes": result.notes(),
            **{key: result.members[0][key] for key in ("weights", "calibration")},
        }
        folder.publish(storage, drafts, old, record)
    return replace(result, files=tuple(f"{storage}/{name}" for name in names))
