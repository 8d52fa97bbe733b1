"""What a run starts from: nothing, its own last save, or the weights of the run in `init_from`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from gffzarr import models
from gffzarr.errors import InputError, redact, some
from gffzarr.io import Storage
from gffzarr.training.run import RECORD, RESUME, Run
from gffzarr.training.settings import Settings

# The weights fit only these settings of the run that they come from.
_FIXED = ("model", "sizes", "inputs", "bands", "scaling", "days")
_INHERITED = (*_FIXED, "window_degrees", "window_cells", "issue_days_before", "size", "fold")


@dataclass(frozen=True)
class Origin:
    """Plain data, which the first process reads and sends to the others.

    `previous` is the record of the run that is being resumed. When fine-tuning, `lineage` holds
    the starting weights' digest and the ROIs that they have seen; `weights` are there at the start.
    """

    previous: Mapping[str, Any] | None = None
    parent_settings: Mapping[str, Any] | None = None
    lineage: Mapping[str, Any] | None = None
    weights: Mapping[str, Tensor] | None = None

    @classmethod
    def read(
        cls,
        storage: Storage,
        settings: Settings,
        store: Storage,
        storage_options: Mapping[str, Any] | None,
    ) -> Self:
        previous = RECORD.read_before_writing(storage)
        if previous and not storage.exists(RESUME):
            previous = None
        if settings.init_from is None:
            return cls(previous)
        if previous and "init_from" in previous:
            # Its own save has all that it needs, even if the run that it began from is gone.
            return cls(previous, previous["settings"], previous["init_from"])
        place = settings.init_from.replace("{fold}", str(settings.fold))
        parent = Run.open(store.beside(place, storage_options))
        if "saved" in parent.record:
            raise InputError(
                f"The run at {parent.storage} was made by save_run, so train cannot fine-tune it. "
                "Go on in the loop that trained it."
            )
        _check_named(settings, parent.settings.model)
        model, digest = parent.model_and_digest(trust=parent.settings.model)
        lineage = {"weights": digest, "rois": sorted(parent.seen)}
        return cls(previous, parent.record["settings"], lineage, model.state_dict())

    def complete(self, settings: Settings) -> Settings:
        """`settings`, with those that were not asked for taken from this origin."""
        given, taken = settings.model_fields_set, {}
        if self.parent_settings is not None:
            parent = Settings.recorded(self.parent_settings)
            _check_named(settings, parent.model)
            taken = {name: getattr(parent, name) for name in _INHERITED}
            for name in given.intersection(_FIXED):
                if getattr(settings, name) != taken[name]:
                    raise InputError(
                        f"The weights of {redact(settings.init_from)} need {name} "
                        f"{taken[name]!r}, not {getattr(settings, name)!r}. Leave that setting out."
                    )
        if self.previous is not None:
            taken["block_tiles"] = Settings.recorded(self.previous["settings"]).block_tiles
        unasked = {name: value for name, value in taken.items() if name not in given}
        return Settings.load(dict(settings) | unasked)

    def check_held_out(self, test_rois: list[str], fold: int) -> None:
        """Refuse weights that have seen the ROIs on which this run will be tested."""
        if self.lineage and (seen := sorted(set(test_rois) & set(self.lineage["rois"]))):
            raise InputError(
                f"The run in init_from was trained or validated on test ROIs of fold {fold} "
                f"({some(seen, 3)}). Start from a run of that fold; {{fold}} in init_from stands "
                "for its number."
            )


def _check_named(settings: Settings, model: str) -> None:
    """A run is only data, so its word alone never imports a model."""
    if model not in models.NAMES and settings.model != model:
        raise InputError(
            f"The run at {redact(settings.init_from)} needs the code {model}. If you trust that "
            f"code, name it: `model={model!r}`."
        )
