"""A selection's folder."""

import io
import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import shapely
from matplotlib.figure import Figure

from gffzarr.build import Recipe, validated
from gffzarr.errors import InputError
from gffzarr.io import Storage

MARKER = "selection.json"
_FORMAT = "gffzarr-selection"


class Folder:
    """`selection.json` marks it as ours, and lists the recipes that a later run may remove."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise InputError("OUT is a local folder, since recipes are built from disk.")
        self.storage = Storage(path)
        self._recipes: set[str] = set()
        if not self.storage.is_empty():
            try:
                marker = json.loads(Path(self.storage.path(MARKER)).read_bytes())
                self._recipes = set(marker[_FORMAT]["recipes"])
            except (KeyError, OSError, TypeError, ValueError):
                raise InputError(
                    f"{self.storage} is not empty and holds no selection, so nothing was written. "
                    "Choose a new or empty folder."
                ) from None

    def mark(self, summary: Mapping[str, Any] | None = None) -> None:
        """Without a summary, the selection is unfinished."""
        ours = {"version": 1, "recipes": sorted(self._recipes)}
        document = {_FORMAT: ours, "finished": summary is not None, **(summary or {})}
        self.storage.write(MARKER, json.dumps(document, indent=2).encode())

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
