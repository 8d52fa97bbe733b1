"""What a forecast asks for: its days, its runs, and the recipe of their inputs."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from gffzarr.build import Recipe
from gffzarr.errors import InputError, check_known, some
from gffzarr.io import Location, with_folder
from gffzarr.prediction import Member
from gffzarr.schema import LAYERS
from gffzarr.sources import Day, context_layers
from gffzarr.training import Run

MAX_DAYS = 31
_SOURCE_KEYS = ("sources", "cache", "cache_gb", "invented")

Runs = Run | Location | Sequence[Run | Location]
SourceSettings = Location | Mapping[str, Any] | None


class ForecastRecipe(Recipe):
    """The recipe of a forecast's inputs.

    `hidden_days` holds each run's `issue_days_before`: the last days of weather and of radar that
    it does not see.
    """

    until: Day | None = None
    issued: Day | None = None
    radar_before: Day | None = None
    hidden_days: tuple[int, ...] = (0,)
    offline: bool = False

    @model_validator(mode="after")
    def _days_in_order(self) -> Self:
        first = self.last_day
        if self.until and not 0 <= (self.until - first).days < MAX_DAYS:
            raise InputError(f"`until=` is from 0 to {MAX_DAYS - 1} days after {first}.")
        if self.issued and self.issued > first:
            raise InputError(f"A forecast for {first} cannot be issued later, on {self.issued}.")
        if self.radar_before and self.radar_before > (self.issued or first):
            raise InputError(
                f"`radar_before=` is {self.issued or first} at the latest, since radar from then "
                "on was not known."
            )
        return self

    @property
    def target_days(self) -> list[datetime.date]:
        count = ((self.until or self.last_day) - self.last_day).days + 1
        return [self.last_day + datetime.timedelta(days) for days in range(count)]

    @property
    def cutoff(self) -> Any:
        usual = self.last_day - datetime.timedelta(max(self.hidden_days))
        return min(filter(None, [self.radar_before or usual, self.issued, self.last_day]))

    @property
    def outlook(self) -> context_layers.Outlook:
        return context_layers.Outlook(self.issued, offline=self.offline)

    def weather_days(self, day: datetime.date) -> np.ndarray:
        history = super().weather_days(day)
        last = np.datetime64(self.target_days[-1]) - min(self.hidden_days)
        return np.arange(history.min(), max(last, history.min()) + 1)


@dataclass(frozen=True)
class Request:
    """The runs, their models, and the recipe and bands of all that they read."""

    runs: Sequence[Run]
    models: Sequence[Member]
    recipe: ForecastRecipe
    bands: Mapping[str, tuple[str, ...]]

    @classmethod
    def of(
        cls,
        runs: Runs,
        choices: Mapping[str, Any],
        sources: SourceSettings,
        trust: Any,
        storage_options: Mapping[str, Any] | None,
    ) -> Self:
        """The request that some runs and the user's choices make.

        `choices` are the recipe's area, days and `offline`. Only the runs are read.
        """
        if (choices["bbox"] is None) == (choices["area"] is None):
            raise InputError("Give the place as either `bbox=` or `area=`.")
        listed: Any = runs if isinstance(runs, list | tuple) else [runs]
        if not listed:
            raise InputError("A forecast needs at least one run.")
        opened = [one if isinstance(one, Run) else Run.open(one, storage_options) for one in listed]
        models = [Member.of(run, trust) for run in opened]
        specs = [model.spec for model in models]
        inputs = list(dict.fromkeys(name for spec in specs for name in spec.inputs))
        daily = {name for name in inputs if LAYERS[name].scale == "daily"}
        needs: dict[str, Any] = {
            "layers": [*inputs, "worldcover"],
            "days": max(spec.days if daily.intersection(spec.inputs) else 1 for spec in specs),
            "window_degrees": max(spec.window_degrees for spec in specs),
            "hidden_days": [spec.issue_days_before for spec in specs],
        }
        if choices["area"] is not None:
            # The files of `sources` are relative to its folder, and this one is not.
            needs["area"] = Path(choices["area"]).expanduser().absolute()
        recipe = _recipe({**choices, **needs}, sources)
        for run in opened:
            _check_radar(run, recipe)
        bands = {
            name: tuple(
                dict.fromkeys(
                    b for spec in specs if name in spec.inputs for b in spec.bands_of(name)
                )
            )
            for name in inputs
            if LAYERS[name].scale != "fine"
        }
        return cls(opened, models, recipe, bands)


def _recipe(values: Mapping[str, Any], sources: SourceSettings) -> ForecastRecipe:
    sources, folder = with_folder({} if sources is None else sources)
    # A misspelt key, or sources that are not under `sources`, must not mean the defaults.
    check_known("recipe key", sources, Recipe.model_fields)
    recipe = ForecastRecipe.load(
        {k: sources[k] for k in _SOURCE_KEYS if k in sources} | dict(values), folder
    )
    # `build` gives the plain id to an ROI of this box and day, which is not ours to replace.
    return recipe.model_copy(update={"id": f"forecast-{recipe.roi_id}"})


def _check_radar(run: Run, recipe: Recipe) -> None:
    trained, given = run.record["backscatter"], recipe.sources.s1.backscatter
    if trained and given not in trained:
        raise InputError(
            f"The run was trained on {some(trained)} radar, and these sources give {given}. "
            "Change sources.s1.harmonise, or train a run on that convention."
        )
