"""A member of an ensemble: one model, with its calibration and any change to its inputs."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

import numpy as np
import pandas as pd
import torch

from gffzarr.schema import LAYERS, SampleSpec
from gffzarr.store import Context
from gffzarr.stream import Batch, context_cutter
from gffzarr.training import Calibration, Model, Run, kept_calibration, spec_of, without

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    """A model that is ready to predict from samples of `spec`.

    `weights` identifies a run's model. `seen` holds the ROIs that the model was trained or
    validated on, or None if they are unknown. `edit` makes the model's batch from the store's and
    the table of its windows; the layers that it `supplies` are not read from the store.
    """

    model: Model
    spec: SampleSpec
    calibration: Calibration | None = None
    run: Run | None = None
    weights: str | None = None
    seen: frozenset[str] | None = None
    edit: Callable[[Batch, pd.DataFrame], Batch] | None = None
    supplies: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        run: Run,
        trust: str | Collection[str] | None = None,
        issue_days_before: int | None = None,
        spec: SampleSpec | None = None,
    ) -> Self:
        """A run's model, with the calibration that the run keeps for that many hidden days."""
        model, weights = run.model_and_digest(trust)
        # A run may be shared without its history, which then says nothing.
        if 0 < (done := len(run.history)) < (epochs := run.settings.epochs):
            _log.warning("The run has finished only %d of its %d epochs.", done, epochs)
        spec = spec_of(model, spec, issue_days_before)
        calibration = kept_calibration(run, weights, spec.issue_days_before)
        return cls(model, spec, calibration, run, weights, run.seen)

    @property
    def stored_spec(self) -> SampleSpec:
        """What is read from the store. Where `edit` supplies the weather, it hides days too."""
        spec = without(self.spec, self.supplies)
        daily = any(LAYERS[name].scale == "daily" for name in spec.inputs)
        return replace(spec, issue_days_before=0) if self.supplies and not daily else spec


def with_weather(
    member: Member, weather: Mapping[str, Context], day: date, lead_days: int
) -> Member:
    """The member for another `day`, with these daily layers in place of the store's.

    `lead_days` is the age of the radar on that day.
    """
    spec, last_day = member.spec, np.datetime64(day, "D")
    cutters = {
        name: context_cutter(name, context, last_day, spec)
        for name, context in weather.items()
        if name in spec.inputs
    }

    def edit(batch: Batch, windows: pd.DataFrame) -> Batch:
        lon, lat, leads = windows["lon"].to_numpy(), windows["lat"].to_numpy(), batch["lead_days"]
        batch = batch | {name: cut(lon, lat).to(leads.device) for name, cut in cutters.items()}
        if "s1" in batch and lead_days < spec.issue_days_before:
            batch["s1"] = torch.full_like(batch["s1"], torch.nan)
        return batch | {"lead_days": torch.full_like(leads, lead_days)}

    return replace(member, edit=edit, supplies=tuple(cutters))
