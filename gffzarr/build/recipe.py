"""A recipe: the area, the date and the sources of one ROI. docs/new-rois.md describes each key."""

import re
from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from shapely.geometry.base import BaseGeometry

from gffzarr.errors import InputError, check_known
from gffzarr.geo import area as areas
from gffzarr.geo import near
from gffzarr.grid import Bounds
from gffzarr.io import with_folder
from gffzarr.schema import DEFAULT_INPUTS, HISTORY_DAYS, JRC_WATER, LAYERS, SampleSpec
from gffzarr.sources import Cache, Day, Sentinel1Settings, context_layers, static
from gffzarr.store import check_id

MAX_SIDE_KM = 400
MAX_LATITUDE = 80
MAX_PERIOD = timedelta(days=366)
SOURCE_LAYERS = (*(name for name in LAYERS if name != "floodmap"), JRC_WATER.name)

M = TypeVar("M", bound=BaseModel)


def _split(value: Any) -> Any:
    return re.split(r"\s*,\s*", value.strip()) if isinstance(value, str) else value


def _four(value: Any) -> Any:
    value = _split(value)
    if isinstance(value, list | tuple) and len(value) == 4:
        return [edge.replace("−", "-") if isinstance(edge, str) else edge for edge in value]
    raise ValueError("it takes four numbers with decimal points: west, south, east, north")


class _Strict(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


class RiverSettings(context_layers.ContextSettings):
    """The rivers from which the search for flooded tiles starts.

    With `files`, `labels: auto` keeps only the tiles that the search from these rivers finds.
    """

    provider: Literal["RiverATLAS"] = "RiverATLAS"
    url: None = None


class Sources(_Strict):
    s1: Sentinel1Settings = Sentinel1Settings()
    dem: static.DemSettings = static.DemSettings()
    dem_context: static.DemSettings | None = None
    hand: static.HandSettings = static.HandSettings()
    worldcover: static.WorldCoverSettings = static.WorldCoverSettings()
    jrc_water: static.JrcSettings = static.JrcSettings()
    era5: context_layers.Era5Settings = context_layers.Era5Settings()
    era5_land: context_layers.Era5LandSettings = context_layers.Era5LandSettings()
    glofas: context_layers.GlofasSettings = context_layers.GlofasSettings()
    hydroatlas: context_layers.HydroAtlasSettings = context_layers.HydroAtlasSettings()
    rivers: RiverSettings = RiverSettings()

    def of(self, layer: str) -> Any:
        """A layer's settings. Without its own, the context DEM takes those of `dem`."""
        return getattr(self, layer) or self.dem

    def relative_to(self, folder: Path) -> Self:
        return self.model_copy(update={name: one.relative_to(folder) for name, one in self if one})


class LabelFile(_Strict):
    """A user's own labels, as a raster or as polygons.

    `classes` says what a raster's values mean; `mapped` outlines where polygons were sought.
    `layer` and `mapped_layer` choose among the layers of those two files.
    """

    raster: Path | None = None
    classes: dict[int, Literal["background", "permanent_water", "flood", "unlabelled"]] = {}
    polygons: Path | None = None
    mapped: Path | None = None
    layer: str | None = None
    mapped_layer: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.raster or self.classes) == bool(self.polygons or self.mapped) or not (
            self.raster or self.polygons
        ):
            raise ValueError("give `raster` (and `classes`), or else `polygons` (and `mapped`)")
        if (self.layer and not self.polygons) or (self.mapped_layer and not self.mapped):
            raise ValueError("`layer` goes with `polygons`, and `mapped_layer` with `mapped`")
        return self


def _label_kind(value: Any) -> Any:
    if isinstance(value, Mapping):
        return validated(LabelFile, value, "labels.")
    if not isinstance(value, LabelFile) and value not in ("none", "auto"):
        raise ValueError("it is none, auto, {raster: FILE} or {polygons: FILE}")
    return value


class Recipe(_Strict):
    """The place, the day, the layers and the sources of one new ROI.

    `Recipe.load` reads one with one-line errors; `to_yaml` writes one.
    """

    id: str | None = None
    bbox: Annotated[Bounds, BeforeValidator(_four)] | None = None
    area: Path | None = None
    area_layer: str | None = None
    date: Day | None = None
    onset: Day | None = None
    end: Day | None = None
    labels: Annotated[Literal["none", "auto"] | LabelFile, BeforeValidator(_label_kind)] = "none"
    layers: Annotated[tuple[str, ...], BeforeValidator(_split)] = (*DEFAULT_INPUTS, "worldcover")
    days: int = Field(default=HISTORY_DAYS, ge=1, le=context_layers.MAX_DAYS)
    window_degrees: float = Field(default=SampleSpec.window_degrees, gt=0, le=6.4)
    sources: Sources = Sources()
    cache: Path | None = None
    cache_gb: float = Field(default=Cache.block_gb, ge=0.01)
    site: str | None = None
    dfo_id: str | None = None
    basin: int | None = Field(default=None, ge=10**9, lt=10**10)
    invented: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_known("layer", self.layers, SOURCE_LAYERS)
        if not self.layers and self.labels == "none":
            raise ValueError("`layers` is empty, so there is nothing to build")
        if (self.bbox is None) == (self.area is None):
            raise ValueError("give either `bbox` or `area`")
        if self.area_layer and not self.area:
            raise ValueError("`area_layer` names a layer of `area`, and there is none")
        if (self.date is None) == (self.end is None) or (self.end and self.labels != "auto"):
            raise ValueError("give `date`, or with `labels: auto` either `date` or `end`")
        if self.labels != "none" and self.onset is None:
            raise ValueError(
                "labels need `onset`, so that the input radar is from before the flood"
            )
        if not timedelta(0) <= self.last_day - self.cutoff <= MAX_PERIOD:
            raise ValueError(f"`onset` is from 0 to {MAX_PERIOD.days} days before {self.last_day}")
        radar = self.sources.s1
        if radar.date and radar.date >= self.cutoff:
            raise ValueError(f"the radar of {radar.date} is not from before {self.cutoff}")
        if radar.files and self.labels == "auto":
            raise ValueError("label your own radar with `gffzarr label`, and name its raster here")
        if self.bbox and not (self.bbox[1] < self.bbox[3] and self.bbox[0] != self.bbox[2]):
            raise ValueError("`bbox` is west, south, east, north, and this one encloses nothing")
        if self.bbox and max(map(abs, self.bbox)) > 360:
            raise ValueError("`bbox` is in degrees of longitude and latitude")
        if self.id is not None:
            check_id(self.id)
        return self

    @property
    def last_day(self) -> Any:
        return self.date or self.end

    @property
    def cutoff(self) -> Any:
        """The input radar is from before this day."""
        return self.onset or self.last_day

    @property
    def outlook(self) -> context_layers.Outlook | None:
        """What a forecast may know and fetch. A plain ROI has no such limit."""
        return None

    def weather_days(self, day: Any) -> np.ndarray:
        """The days of the daily layers, for an event on `day`."""
        return np.array(day, "datetime64[D]") - np.arange(self.days)

    @property
    def downloads(self) -> Cache:
        return Cache(self.cache, self.cache_gb)

    @cached_property
    def geometry(self) -> BaseGeometry:
        if self.bbox:
            shape = areas.box(*self.bbox)
        else:
            shape = areas.read_area(Path(str(self.area)), self.area_layer, setting="area_layer")
        _, south, _, north = shape.bounds
        if max(-south, north) > MAX_LATITUDE:
            raise InputError(
                f"The area passes {MAX_LATITUDE}° of latitude, which is the limit. Longitude comes "
                "before latitude."
            )
        width, height = areas.size_km(shape)
        if max(width, height) > MAX_SIDE_KM:
            raise InputError(
                f"The area is {width:,.0f} km × {height:,.0f} km, and the limit is {MAX_SIDE_KM} "
                "km a side. Check the order (west, south, east, north), or split it."
            )
        return shape

    @property
    def roi_id(self) -> str:
        lon, lat = near(self.geometry.envelope.centroid, 0).coords[0]
        place = f"{abs(lat):.3f}{'NS'[lat < 0]}-{abs(lon):.3f}{'EW'[lon < 0]}"
        return self.id or f"{place}-{self.last_day}"

    @classmethod
    def load(cls, source: "RecipeSource", folder: Path | None = None) -> Self:
        """Read and check a recipe.

        Parameters
        ----------
        source : str, path, dict or Recipe
            A YAML file, whose paths are relative to its folder, or a dict of the same keys.
        folder : path, optional
            The folder to which a dict's paths are relative.

        Returns
        -------
        Recipe
            The recipe, with its defaults filled in.

        Examples
        --------
        >>> values = {"id": "dhaka", "bbox": (90.3, 23.7, 90.5, 23.9), "date": "2022-08-17"}
        >>> gffzarr.build.Recipe.load(values).roi_id
        'dhaka'
        """
        folder = folder or Path.cwd()
        if not isinstance(source, Recipe | Mapping):
            source, folder = with_folder(source)
        recipe: Any = validated(cls, source) if isinstance(source, Mapping) else source
        moved = _anchored(recipe, folder) | {"sources": recipe.sources.relative_to(folder)}
        if isinstance(recipe.labels, LabelFile):
            moved["labels"] = recipe.labels.model_copy(update=_anchored(recipe.labels, folder))
        recipe = recipe.model_copy(update=moved)
        vars(recipe).pop("geometry", None)
        _ = recipe.geometry
        return recipe

    def to_yaml(self) -> str:
        values = self.model_dump(mode="json", exclude_defaults=True)
        return yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True)


RecipeSource = Recipe | Mapping[str, Any] | str | PathLike[str]


def _anchored(model: BaseModel, folder: Path) -> dict[str, Any]:
    fields = {name: getattr(model, name) for name in type(model).model_fields}
    return {name: folder / p.expanduser() for name, p in fields.items() if isinstance(p, Path)}


def validated(model: type[M], values: Mapping[str, Any], prefix: str = "") -> M:
    """The message leaves out the value, which may be a URL with a secret."""
    check_known("recipe key", map(str, values), model.model_fields)
    try:
        return model(**values)
    except ValidationError as error:
        first = error.errors()[0]
        if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
            raise cause from None
        names = [part for part in first["loc"] if isinstance(part, str) and "[" not in part]
        where = f", at {prefix}{'.'.join(names)}".removesuffix(".") if names or prefix else ""
        reason = "there is no such key" if first["type"] == "extra_forbidden" else first["msg"]
        raise InputError(f"In the recipe{where}: {cause or reason}.") from None
