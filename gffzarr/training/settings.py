"""What a training run can be told. The defaults are the paper's."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeInt,
    PlainSerializer,
    ValidationError,
)

from gffzarr import models
from gffzarr.errors import InputError, check_known, redact
from gffzarr.io import read_yaml
from gffzarr.models import build_sized, scales_of
from gffzarr.schema import DEFAULT_INPUTS, PARTITIONS, SampleSpec
from gffzarr.stream import DEFAULT_BLOCK_TILES
from gffzarr.training.augment import check_augmentations
from gffzarr.training.choices import describe_choice

# These say how a run is carried out, so they may differ when it is resumed.
ADJUSTABLE = (
    "epochs",
    "device",
    "precision",
    "compile",
    "checkpoint_steps",
    "cache_dir",
    "skip_incomplete",
)
# Each choice, and the setting that holds its options.
_OPTIONS = {
    "model": "sizes",
    "loss": "loss_options",
    "optimizer": "optimizer_options",
    "scheduler": "scheduler_options",
}


def _plain(value: Any) -> Any:
    """Options as JSON holds them. YAML takes a number such as 1e-8 for text."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d+\.?\d*[eE][-+]?\d+", value):
        return float(value)
    return value


def _place(run: Any) -> Any:
    return run.storage.url if hasattr(run, "storage") else run


Positive = Annotated[float, Field(gt=0)]
Precision = Literal["auto", "float32", "bfloat16"]
# A name, an import path or an object. An object is recorded by its description.
Choice = Annotated[str | Callable[..., Any], PlainSerializer(describe_choice)]
# A run or its place. A password in its URL is not recorded.
RunPlace = Annotated[str, BeforeValidator(_place), PlainSerializer(redact)]
Options = Annotated[dict[str, JsonValue], BeforeValidator(_plain)]


class Settings(BaseModel):
    """The settings of a training run; docs/training.md describes each.

    Make them with `Settings.load`, which imports nothing that they name.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: str = "utae"
    sizes: dict[str, JsonValue] = {}
    init_from: RunPlace | None = None

    inputs: tuple[str, ...] = DEFAULT_INPUTS
    bands: dict[str, tuple[str, ...]] = {}
    scaling: dict[str, str] = {}
    window_degrees: float = SampleSpec.window_degrees
    window_cells: int = SampleSpec.window_cells
    days: int = SampleSpec.days
    issue_days_before: int = SampleSpec.issue_days_before
    size: int | tuple[int, int] = SampleSpec.size

    fold: int = Field(default=0, ge=0, lt=PARTITIONS)
    label_sources: tuple[str, ...] | None = None
    include_built: bool = False
    skip_incomplete: bool = False
    oversample_flooded: float = Field(default=1.0, ge=1)
    overlap: NonNegativeInt | tuple[NonNegativeInt, NonNegativeInt] = 0
    shift: int = Field(default=0, ge=0)
    block_tiles: int = Field(default=DEFAULT_BLOCK_TILES, ge=1)
    augment: tuple[str, ...] = ()

    seed: int = Field(default=0, ge=0, lt=2**32)
    epochs: int = Field(default=10, ge=1)
    batch_size: int = Field(default=16, ge=1)
    accumulate: int = Field(default=1, ge=1)
    loss: Choice = "cross_entropy"
    loss_options: Options = {}
    class_weights: tuple[Positive, Positive] = (0.5, 5.0)
    optimizer: Choice = "adamw"
    optimizer_options: Options = {}
    learning_rate: Positive = 1e-3
    weight_decay: float = Field(default=0.0, ge=0)
    clip_norm: Positive | None = None
    scheduler: Choice = "exponential"
    scheduler_options: Options = {}
    scheduler_interval: Literal["auto", "step", "epoch"] = "auto"
    learning_rate_decay: float = Field(default=0.8, gt=0, le=1)
    keep: Literal["best", "f1", "last"] = "best"
    validation_batches: int | None = Field(default=None, ge=1)

    device: str = "auto"
    precision: Precision = "auto"
    compile: bool | Literal["auto"] = "auto"
    checkpoint_steps: int = Field(default=500, ge=1)
    cache_dir: str | None = None

    @property
    def spec(self) -> SampleSpec:
        return SampleSpec(**{field.name: getattr(self, field.name) for field in fields(SampleSpec)})

    def build_model(self) -> models.Baseline:
        """The untrained model, without statistics. A model named by import path is imported."""
        model = build_sized(self.model, self.spec, self.sizes)
        model.normalise.set_scaling(self.scaling)
        return model

    @classmethod
    def load(cls, source: "SettingsSource" = None, /, **overrides: Any) -> Self:
        """Settings from other settings, a mapping, a YAML file or the name of a recipe.

        An override of a mapping, such as `sizes`, changes only the entries that it names. Another
        model, loss, optimizer or scheduler drops the options of the one that it replaces.
        `model_fields_set` tells which settings were asked for.

        Parameters
        ----------
        source : Settings, dict, str or path, optional
            The settings to start from. By default, the paper's.
        **overrides
            Single settings, which `gffzarr.train` lists as its keywords.

        Returns
        -------
        Settings
            The checked settings, for `gffzarr.train`.

        Examples
        --------
        >>> gffzarr.training.Settings.load("recommended", epochs=3).epochs
        3
        """
        values = _read(source)
        given = {*(source.model_fields_set if isinstance(source, Settings) else values), *overrides}
        for choice, options in _OPTIONS.items():
            if choice in values and overrides.get(choice, values[choice]) != values[choice]:
                values.pop(options, None)
        for key, value in overrides.items():
            if isinstance(value, Mapping) and isinstance(values.get(key), Mapping):
                value = {**values[key], **value}
            values[key] = value
        values |= {key: str(value) for key, value in values.items() if isinstance(value, PathLike)}
        check_known("setting", values, cls.model_fields)
        try:
            settings = cls(**values)
        except ValidationError as error:
            raise _refusal(error, values) from error
        spec = settings.spec
        check_augmentations(settings.augment, spec)
        scales_of(settings.scaling)
        sizes = models.resolve_sizes(settings.model, **settings.sizes)
        resolved = {"sizes": sizes, "inputs": spec.inputs, "size": spec.size}
        return cls.model_construct(given, **dict(settings) | resolved)

    @classmethod
    def recorded(cls, values: Mapping[str, Any]) -> Self:
        """The settings that a run recorded. One without `block_tiles` shuffled single tiles."""
        return cls.load({"block_tiles": 1, **values})


SettingsSource = Settings | Mapping[str, Any] | str | PathLike[str] | None


class _Unset:
    def __repr__(self) -> str:
        return "UNSET"


# The default of a keyword that overrides a setting. None is a value that some settings take.
UNSET: Any = _Unset()


def given_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a call's arguments that are settings, and that the caller gave."""
    return {
        name: value
        for name, value in arguments.items()
        if name in Settings.model_fields and value is not UNSET
    }


def recipe_files() -> dict[str, Path]:
    """The ready settings files by name, such as "recommended" and "ablations/no-s1"."""
    here = Path(__file__)
    # A wheel holds a copy of the clone's folder train/.
    folder = here.with_name("recipes")
    folder = folder if folder.is_dir() else here.parents[2] / "train"
    files = sorted(folder.rglob("*.yaml"))
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


def _read(source: SettingsSource) -> dict[str, Any]:
    if source is None or isinstance(source, Settings | Mapping):
        return dict(source or {})
    path = Path(source)
    if isinstance(source, str) and not path.suffix and not (path.exists() or path.is_absolute()):
        check_known("recipe", [source], recipe_files())
    if isinstance(source, str) and not path.is_file():
        path = recipe_files().get(source, path)
    return read_yaml(path, typed=True)


def _refusal(error: ValidationError, values: Mapping[str, Any]) -> InputError:
    first = error.errors()[0]
    name = str(first["loc"][0])
    if name in ("loss", "optimizer", "scheduler"):
        return InputError(
            f"Setting {name} is a name, an import path, or a class or function to call, not a "
            f"{type(values[name]).__name__}. Its options go in {_OPTIONS[name]}."
        )
    return InputError(f"Setting {name} is {values[name]!r}: {first['msg']}.")
