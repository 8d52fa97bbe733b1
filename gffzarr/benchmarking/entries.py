"""The models of a benchmark: settings to train, saved runs or finished predictions."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gffzarr import models as zoo
from gffzarr.benchmarking.floors import FLOORS
from gffzarr.errors import InputError, check_known, redact
from gffzarr.io import Location, read_yaml
from gffzarr.schema import DEFAULT_INPUTS
from gffzarr.training import ADJUSTABLE, Run, Settings, SettingsSource, recipe_files

MOST_SEEDS = 100
GLOFAS = "utae-glofas"
_GLOFAS_SETTINGS = {"inputs": (*DEFAULT_INPUTS[:5], "glofas", *DEFAULT_INPUTS[5:])}
_KINDS = ("runs", "predictions")

Models = Sequence[Location | Mapping[str, Any]] | Mapping[str, SettingsSource | Run]


@dataclass(frozen=True)
class Finished:
    """A model's "runs" or "predictions", at a place with `{fold}` and `{seed}` in its name."""

    kind: str
    pattern: str
    seeds: tuple[int, ...]
    trust: str | None = None

    @classmethod
    def of(cls, values: Mapping[str, Any], seeds: int) -> "Finished":
        kind = next(kind for kind in _KINDS if kind in values)
        check_known(f"key beside {kind}", values, (kind, "seeds", "trust"))
        place, listed = values[kind], values.get("seeds", seeds)
        place = place.storage.url if isinstance(place, Run) else place
        if not isinstance(place, str | os.PathLike):
            raise InputError(f"{kind} is one path or URL, such as 'p/fold-{{fold}}-seed-{{seed}}'.")
        listed = range(listed) if isinstance(listed, int) else listed
        if not (isinstance(listed, Sequence) and listed and all(type(n) is int for n in listed)):
            raise InputError(f"seeds is a count or a list of whole numbers, not {listed!r}.")
        pattern = os.fspath(place)
        own = tuple(dict.fromkeys(listed)) if "{seed}" in pattern else (0,)
        return cls(kind, pattern, own, values.get("trust"))

    def place(self, fold: int, seed: int) -> str:
        return self.pattern.replace("{fold}", str(fold)).replace("{seed}", str(seed))


Entry = Settings | Finished


def named_entries(models: Models, seeds: int, overrides: Mapping[str, Any]) -> dict[str, Entry]:
    """Each model by a name that is safe as a folder and as a spreadsheet's cell."""
    if isinstance(models, str | os.PathLike | Mapping):
        models = [models]
    by_name: dict[str, Entry] = {}
    for title, source in (pair for given in models for pair in _named(given).items()):
        name = re.sub(r"[^\w.-]+", "-", title).strip("-._")[:100] or "model"
        if name.casefold() in map(str.casefold, (*by_name, *FLOORS)):
            raise InputError(f"Two models would be called {name}. Rename or drop one.")
        by_name[name] = _entry(source, seeds, overrides)
    if not by_name:
        raise InputError("Name at least one model.")
    return by_name


def _named(given: Any) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    if not isinstance(given, str) or given.lower().endswith((".yaml", ".yml")):
        return {Path(given).stem: given}
    if given == GLOFAS:
        return {given: _GLOFAS_SETTINGS}
    is_recipe = given not in zoo.NAMES and given in recipe_files()
    return {given: given if is_recipe else {"model": given}}


def _entry(source: Any, seeds: int, overrides: Mapping[str, Any]) -> Entry:
    if isinstance(source, Run):
        source = {"runs": source}
    if isinstance(source, str | os.PathLike) and Path(source).is_file():
        source = read_yaml(Path(source), typed=True)
    if isinstance(source, Mapping) and any(kind in source for kind in _KINDS):
        return Finished.of(source, seeds)
    settings = Settings.load(source)
    shared = {k: v for k, v in overrides.items() if k != "sizes" or settings.model != "logistic"}
    return Settings.load(settings, **shared)


def changes(entry: Entry) -> dict[str, Any]:
    """How a model differs from the nearest row of the paper."""
    if isinstance(entry, Finished):
        return {entry.kind: redact(entry.pattern)}
    model = entry.model if entry.model in zoo.NAMES else "utae"
    glofas = model == "utae" and "glofas" in entry.inputs
    papers = Settings.load(_GLOFAS_SETTINGS if glofas else {"model": model}).model_dump()
    neutral = {*ADJUSTABLE, "fold", "seed", "block_tiles"} - {"epochs"}
    return {k: v for k, v in entry.model_dump().items() if k not in neutral and v != papers[k]}
