"""`assess`: a forecast's maps, as they were issued, against the flood that was observed."""

import datetime
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from gffzarr.errors import (
    GffError,
    InputError,
    StoreError,
    Unreachable,
    checks_keywords,
    one_line,
    some,
)
from gffzarr.forecast import observed as observations
from gffzarr.forecast.folder import RECORD as FORECAST
from gffzarr.forecast.ground import put_shard, shards_of
from gffzarr.geo import Raster, write_cog
from gffzarr.grid import Grid, thinned
from gffzarr.io import Location, Storage
from gffzarr.labels import Mosaic
from gffzarr.plot import OUTCOME_COLOURS, draw_outcomes, outcome_classes
from gffzarr.schema import FLOOD, LAYERS, PERMANENT_WATER, UNLABELLED
from gffzarr.scoring import (
    ALL_TITLES,
    CELLS,
    INVENTED,
    LEVELS,
    aligned,
    cell,
    count_levels,
    count_tiles,
    metrics,
    probability_metrics,
)
from gffzarr.store import FineSource, RecordFile

ASSESSMENT = RecordFile("assessment")
PEAK = "peak"
_TITLES = {key: ALL_TITLES[key] for key in ("iou", "precision", "recall")}
_TITLES |= {"bias": "Bias", "brier": "Brier"}
_OUTCOMES = replace(
    LAYERS["floodmap"],
    name="outcomes",
    long_name="The forecast against the observed flood",
    units={"outcomes": "1"},
    flags={value: name.replace(" ", "_") for value, name in enumerate(OUTCOME_COLOURS)},
    colours=dict(enumerate(OUTCOME_COLOURS.values())),
)


class Assessment(dict[str, Any]):
    """A JSON-ready dict of the scores of one map. `str()` gives a table.

    `by_day` repeats the scores for each day that was scored, and `left_out` counts the pixels that
    were not.
    """

    def __str__(self) -> str:
        rows = [["Map", *_TITLES.values(), "Hits", "Misses", "False alarms"]]
        for day, score in {**self["by_day"], self["day"]: self}.items():
            (_, false_alarms), (misses, hits) = score["counts"]
            pixels = (f"{count:,}" for count in (hits, misses, false_alarms))
            rows.append([day, *(cell(score[key], key) for key in _TITLES), *pixels])
        return "\n".join([*aligned(rows), "", *self._notes(), *self["files"]])

    def _notes(self) -> Iterator[str]:
        left_out = self["left_out"]
        yield (
            f"Scored {np.sum(self['counts']):,} pixels of {_subject(self)}. Left out: "
            f"{left_out['no_forecast']:,} with no forecast, {left_out['unobserved']:,} unobserved "
            f"and {left_out['permanent_water']:,} of permanent water."
        )
        if self["flood_without_forecast"]:
            yield f"{self['flood_without_forecast']:,} flooded pixels had no forecast."
        if self["day"] == PEAK:
            yield "The peak is all that floods on any day. A single image tests only its own day."
        if self["invented"]:
            yield INVENTED


def _subject(about: Mapping[str, Any]) -> str:
    kind = about["kind"] or "forecast"
    issued = f", issued {about['issued']}" if about["issued"] else ""
    day = about["day"]
    return f"the {kind}'s peak{issued}" if day == PEAK else f"the {kind} for {day}{issued}"


class _Maps(NamedTuple):
    classes: Raster
    probability: Raster


@dataclass
class _Tally:
    """The sums, over pieces of the grid, that one map's scores derive from."""

    cells: np.ndarray = field(default_factory=lambda: np.zeros(len(CELLS), np.int64))
    histogram: np.ndarray = field(default_factory=lambda: np.zeros((2, LEVELS), np.int64))
    left_out: Counter[str] = field(default_factory=Counter)
    flood_without_forecast: int = 0

    def add(self, seen: np.ndarray, classes: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """Count a piece, and give its outcomes."""
        no_forecast = classes == UNLABELLED
        labels = np.where(no_forecast, np.uint8(UNLABELLED), seen)
        permanent = (classes == PERMANENT_WATER) | (labels == PERMANENT_WATER)
        # Pixels are counted in words of 64, so the rest of the last word is unlabelled.
        rows = (
            np.pad(each.reshape(1, -1), [(0, 0), (0, -each.size % 64)], constant_values=fill)
            for each, fill in ((labels, UNLABELLED), (permanent, False), (classes, UNLABELLED))
        )
        self.cells += count_tiles(*rows)[0, : len(CELLS)]
        self.histogram += count_levels(labels, permanent | np.isnan(chances), chances)[0]
        self.left_out.update(
            no_forecast=int(np.count_nonzero(no_forecast)),
            unobserved=int(np.count_nonzero(~no_forecast & (seen == UNLABELLED))),
            permanent_water=int(np.count_nonzero(permanent & (labels != UNLABELLED))),
        )
        self.flood_without_forecast += int(np.count_nonzero(no_forecast & (seen == FLOOD)))
        return outcome_classes(labels, permanent, classes)

    def scores(self) -> dict[str, Any]:
        _, false_alarms, misses, hits = cells = self.cells.tolist()
        bias = (hits + false_alarms) / (hits + misses) if hits + misses else None
        return {**metrics(*cells), "bias": bias, **probability_metrics(self.histogram)}


@checks_keywords
def assess(
    forecast: Location,
    observed: Location,
    *,
    day: datetime.date | str | None = None,
    classes: Mapping[int, str] | None = None,
    layer: str | None = None,
    mapped: Location | None = None,
    mapped_layer: str | None = None,
    out: Location | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Assessment:
    """Score a forecast against an observed flood, and map its errors.

    Permanent water, unobserved ground and ground with no forecast are left out.

    Parameters
    ----------
    forecast : str or path
        The folder that `forecast` wrote.
    observed : str or path
        The folder that `label` wrote, a raster of classes on any grid, or a file of flood polygons.
    day : datetime.date or str, optional
        One day of a forecast of several. By default the peak is scored, and every day beside it.
    classes : dict, optional
        What a raster's values mean, such as ``{0: "background", 3: "flood"}``.
    layer : str, optional
        Which layer of `observed` to read.
    mapped : str or path, optional
        Polygons of the ground that was observed. By default, all ground outside the flood's
        polygons counts as dry.
    mapped_layer : str, optional
        Which layer of `mapped` to read.
    out : str or path, optional
        Where to write the map and the scores, in place of earlier ones. By default,
        ``assessment/<day>`` in the forecast's folder.
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.

    Returns
    -------
    Assessment
        A dict of the scores. Printing it gives a table.

    Examples
    --------
    >>> import pathlib
    >>> from gffzarr.demo.event import invent_event
    >>> event = invent_event(pathlib.Path("event"), tiles_a_side=1)
    >>> place = {key: event.request[key] for key in ("bbox", "date", "sources")}
    >>> _ = gffzarr.forecast.forecast(run, "to-assess", offline=True, **place)
    >>> 0 <= gffzarr.assess("to-assess", event.observed)["iou"] <= 1
    True
    """
    storage = Storage(forecast, storage_options)
    record = FORECAST.read(storage)
    if record is None:
        raise InputError(f"{storage} has no {FORECAST.key}. Give the folder that forecast wrote.")
    if not record["complete"]:
        raise InputError(f"The forecast at {storage} is unfinished. Run forecast again.")
    chosen, maps = _chosen_maps(storage, record, day)
    grid, place = maps[chosen].classes.grid, storage.beside(observed)
    if rasters := observations.rasters_at(place):
        if layer or mapped or mapped_layer:
            raise InputError("`layer=`, `mapped=` and `mapped_layer=` are for polygons only.")
        source = observations.from_rasters(rasters, classes)
    elif classes:
        raise InputError("`classes=` is for a raster only.")
    else:
        area = storage.beside(mapped or observed) if mapped or mapped_layer else None
        source = observations.from_polygons(place, layer, area, mapped_layer, grid)
    target = storage.beside(out) if out else storage.child(f"assessment/{chosen}")
    _check_target(target, default=not out)

    tallies, outcomes = _count(maps, chosen, source, grid)
    tally = tallies[chosen]
    if not tally.cells.any():
        raise InputError(
            f"{place} observed no land that the forecast covers. Check that both are of the same "
            "place, and the CRS."
        )
    result = Assessment(
        tally.scores(),
        day=chosen,
        by_day={name: each.scores() for name, each in tallies.items() if name != PEAK},
        left_out=dict(tally.left_out),
        flood_without_forecast=tally.flood_without_forecast,
        kind=record.get("kind"),
        issued=record.get("issued"),
        invented=record.get("invented"),
        observed=str(place),
        files=[f"{target}/{name}" for name in ("map.png", "outcomes.tif", ASSESSMENT.key)],
    )
    _write(target, result, outcomes)
    return result


def _chosen_maps(
    storage: Storage, record: Mapping[str, Any], day: datetime.date | str | None
) -> tuple[str, dict[str, _Maps]]:
    """The name of the map to assess, and all the maps to score by name."""
    top = {"date": record["date"], "classes": "classes.tif", "probability": "probability.tif"}

    def maps_of(entry: Mapping[str, Any]) -> _Maps:
        return _Maps(Raster(storage, entry["classes"]), Raster(storage, entry["probability"]))

    days = {entry["date"]: maps_of(entry) for entry in record.get("days") or [top]}
    if day in (None, PEAK):
        return (PEAK, days | {PEAK: maps_of(top)}) if len(days) > 1 else (record["date"], days)
    name = f"{day:%Y-%m-%d}" if isinstance(day, datetime.date) else day
    if name not in days:
        raise InputError(f"The forecast has no day {name}. Give `day=` one of {some(days, 20)}.")
    return name, {name: days[name]}


def _check_target(target: Storage, default: bool) -> None:
    try:
        ASSESSMENT.read_before_writing(target)
    except (GffError, OSError) as error:
        if default and not isinstance(error, Unreachable):
            raise StoreError(f"{one_line(error)} Name another place with `out=`.") from error
        raise


def _count(
    maps: Mapping[str, _Maps], chosen: str, source: FineSource, grid: Grid
) -> tuple[dict[str, _Tally], Mosaic]:
    """Each map's tally, and the outcomes of the chosen one, a shard at a time."""
    shards = shards_of(grid)
    tallies, outcomes = {name: _Tally() for name in maps}, Mosaic(grid)
    with closing(source(grid, shards)) as pieces:
        for shard, [seen] in zip(shards, pieces, strict=True):
            for name, files in maps.items():
                [[classes]] = files.classes.stream(grid, [shard], UNLABELLED)
                [[chances]] = files.probability.stream(grid, [shard])
                found = tallies[name].add(seen, classes, chances)
                if name == chosen:
                    put_shard(outcomes, shard, found)
    return tallies, outcomes


def _write(target: Storage, result: Assessment, outcomes: Mosaic) -> None:
    grid, picture = outcomes.grid, BytesIO()
    flat = ((tile, values[0]) for tile, values in outcomes.pieces())
    scores = ", ".join(f"{title} {cell(result[key], key)}" for key, title in _TITLES.items())
    invented = " (invented data)" if result["invented"] else ""
    title = f"The observed flood against {_subject(result)}{invented}\n{scores}"
    image, coarse = thinned(grid, grid.extent, flat, np.uint8(UNLABELLED))
    draw_outcomes(image, coarse, title, "not scored").savefig(picture, format="png", dpi=150)
    with ASSESSMENT.claim(target) as (storage, _):
        ASSESSMENT.write(storage, {"complete": False})
        write_cog(
            storage, "outcomes.tif", grid, _OUTCOMES, outcomes.pieces(), {"day": result["day"]}
        )
        storage.write("map.png", picture.getvalue())
        ASSESSMENT.write(storage, {**result, "complete": True})
