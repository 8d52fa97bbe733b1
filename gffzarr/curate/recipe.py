"""A selection's recipe. docs/curation.md describes each key."""

from collections.abc import Mapping
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from gffzarr.build import Recipe, validated
from gffzarr.curate.causes import CAUSES, NOT_GIVEN
from gffzarr.errors import InputError, check_known, some
from gffzarr.geo import Order
from gffzarr.io import with_folder
from gffzarr.sources import Day, Files

# What the selection writes into each build recipe.
_DECIDED = ("id", "bbox", "area", "date", "onset", "end", "labels", "site", "dfo_id", "basin")
# With this place and day, shared keys make a whole recipe that can be checked.
STAND_IN = {"bbox": (0, 0, 1, 1), "date": date(2020, 1, 1)}


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def build_settings(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The keys that many build recipes share, checked, and with paths taken from `folder`."""
    if decided := [key for key in values if key in _DECIDED]:
        raise InputError(f"Remove {some(decided)} from the build settings; each ROI has its own.")
    recipe = Recipe.load({**values, **STAND_IN}, folder)
    if recipe.sources.s1.files:
        raise InputError("One radar scene cannot serve every ROI; remove sources.s1.files.")
    return recipe.model_dump(exclude_defaults=True, exclude=set(STAND_IN))


class SelectionRecipe(BaseModel):
    """The inputs and the rules of a selection. The defaults are the paper's."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    floods: Annotated[Files, Field(min_length=1)]
    basins: Annotated[Files, Field(min_length=1)]
    floods_layer: str | None = None
    cyclones: Path | None = None
    kurosiwo: Path | None = None
    store: str | None = None
    date_order: Order | None = None

    since: Day = date(2014, 1, 1)
    until: Day | None = None
    causes: Annotated[tuple[str, ...], BeforeValidator(_names)] = (
        "rain",
        "storm",
        "surge",
        NOT_GIVEN,
    )
    coastal_only: bool = True
    min_river_volume: float = 100

    roi_degrees: float = Field(default=1.0, ge=0.02, le=3)
    spacing_degrees: float = Field(default=5.0, ge=0, le=90)
    spacing_days: int | None = Field(default=None, ge=0)
    check_scenes: bool = True
    stratify: bool = True
    target_basins: int = Field(default=2000, ge=1)
    flooded_tiles: int = Field(default=50, ge=1)
    max_rois: int | None = Field(default=None, ge=0)

    build: dict[str, Any] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_known("cause", self.causes, CAUSES)
        if self.until and self.until < self.since:
            raise ValueError("`until` is before `since`")
        return self

    @classmethod
    def load(cls, source: "SelectionSource", /, **overrides: Any) -> Self:
        """Read a recipe from a mapping, or from a YAML file to which its paths are relative."""
        values, folder = with_folder(source)
        recipe = validated(cls, {**values, **overrides})

        def anchored(path: Any) -> Any:
            return path and folder / Path(path).expanduser()

        moved = {name: anchored(getattr(recipe, name)) for name in ("cyclones", "kurosiwo")}
        moved |= {
            name: tuple(map(anchored, getattr(recipe, name))) for name in ("floods", "basins")
        }
        moved["build"] = build_settings(recipe.build, folder)
        if recipe.store and "://" not in recipe.store and "store" not in overrides:
            moved["store"] = str(anchored(recipe.store))
        return recipe.model_copy(update=moved)


SelectionSource = Mapping[str, Any] | str | PathLike[str]
