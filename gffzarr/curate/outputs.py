"""A selection's folder."""

import io
import json
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import shapely
from matplotlib.figure import Figure

from gffzarr.build import Recipe, validated
from gffzarr.errors import InputError, StoreError
from gffzarr.io import Storage
from gffzarr.store import RecordFile

_RECORD = RecordFile("selection")


class Folder:
    """The folder that a selection is written to.

    `selection.json` marks it as ours, and lists the recipes that a later run may remove.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise InputError("OUT is a local folder, since recipes are built from disk.")
        self.storage = Storage(path)
        self._recipes = set(_recorded_recipes(self.storage))

    def mark(self, summary: Mapping[str, Any] | None = None) -> None:
        """Write the record. Without a summary, the selection is unfinished."""
        fields = {"recipes": sorted(self._recipes), "finished": summary is not None}
        _RECORD.write(self.storage, {**fields, **(summary or {})})

    def write_recipe(self, values: Mapping[str, Any], area: Any) -> Path:
        roi = values["id"]
        self._recipes.add(roi)
        self.mark()
        recipe = validated(Recipe, {**values, "area": f"{roi}.geojson"})
        self.storage.write(f"recipes/{roi}.geojson", shapely.to_geojson(area).encode())
        self.storage.write(f"recipes/{roi}.yaml", recipe.to_yaml().encode())
        return Path(self.storage.path(f"recipes/{roi}.yaml"))

    def keep_recipes(self, rois: Collection[str]) -> None:
        """Remove what earlier runs wrote for candidates that are no longer taken."""
        stale = self._recipes - set(rois)
        files = Path(self.storage.path("recipes")).glob("*")
        ours = (f for f in files if f.stem in stale and f.suffix in (".yaml", ".geojson"))
        self.storage.delete([f"recipes/{file.name}" for file in ours])
        self._recipes -= stale

    def write_figure(self, name: str, figure: Figure) -> None:
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=150)
        self.storage.write(name, buffer.getvalue())


def _recorded_recipes(storage: Storage) -> list[str]:
    """The recipes that earlier runs wrote. A folder that holds anything else is refused."""
    try:
        record = _RECORD.read_before_writing(storage)
    except StoreError:
        # The first release's record has no `format`, and keeps its list under that name instead.
        with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
            return json.loads(storage.read(_RECORD.key))["gffzarr-selection"]["recipes"]
        raise
    return record["recipes"] if record else []
