"""What a training run can be told. The defaults are the paper's."""

from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from gffzarr import models
from gffzarr.errors import InputError, check_known
from gffzarr.io import read_yaml
from gffzarr.schema import DEFAULT_INPUTS, PARTITIONS, SampleSpec

Positive = Annotated[float, Field(gt=0)]
Precision = Literal["auto", "float32", "bfloat16"]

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
AUGMENTATIONS = ("noise", "blur", "flip")


class Settings(BaseModel):
    """docs/training.md describes each field. `Settings.load` gives one-line errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: str = "utae"
    sizes: dict[str, JsonValue] = {}

    inputs: tuple[str, ...] = DEFAULT_INPUTS
    bands: dict[str, tuple[str, ...]] = {}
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
    augment: tuple[str, ...] = ()

    seed: int = Field(default=0, ge=0, lt=2**32)
    epochs: int = Field(default=10, ge=1)
    batch_size: int = Field(default=16, ge=1)
    learning_rate: Positive = 1e-3
    learning_rate_decay: float = Field(default=0.8, gt=0, le=1)
    weight_decay: float = Field(default=0.0, ge=0)
    class_weights: tuple[Positive, Positive] = (0.5, 5.0)
    keep: Literal["best", "last"] = "best"
    validation_batches: int | None = Field(default=None, ge=1)

    device: str = "auto"
    precision: Precision = "auto"
    compile: bool | Literal["auto"] = "auto"
    checkpoint_steps: int = Field(default=500, ge=1)
    cache_dir: str | None = None

    @property
    def spec(self) -> SampleSpec:
        return SampleSpec(**{field.name: getattr(self, field.name) for field in fields(SampleSpec)})

    @classmethod
    def load(cls, source: "SettingsSource" = None, /, **overrides: Any) -> Self:
        """From other settings, a mapping or a YAML file, with every size filled in.

        An override of `sizes` or `bands` changes only the entries that it names, and another
        `model` drops the sizes of the one it replaces.
        """
        values = _read(source)
        model = values.get("model", overrides.get("model"))
        if overrides.get("model", model) != model:
            values.pop("sizes", None)
        for key, value in overrides.items():
            if isinstance(value, Mapping) and isinstance(values.get(key), Mapping):
                value = {**values[key], **value}
            values[key] = str(value) if isinstance(value, PathLike) else value
        check_known("setting", values, cls.model_fields)
        try:
            settings = cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            raise InputError(f"Setting {name} is {values[name]!r}: {first['msg']}.") from error
        check_known("augmentation", settings.augment, AUGMENTATIONS)
        sizes = models.resolve_sizes(settings.model, **settings.sizes)
        return settings.model_copy(update={"sizes": sizes, "inputs": settings.spec.inputs})


SettingsSource = Settings | Mapping[str, Any] | str | PathLike[str] | None


def _read(source: SettingsSource) -> dict[str, Any]:
    if isinstance(source, Settings):
        return source.model_dump()
    if source is None or isinstance(source, Mapping):
        return dict(source or {})
    return read_yaml(Path(source), typed=True)
