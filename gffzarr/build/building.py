"""`build`: one ROI from a recipe, through the same writer as the release."""

import dataclasses
import json
from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any

from gffzarr.build import needs
from gffzarr.build.planning import Planner
from gffzarr.build.recipe import Recipe, RecipeSource
from gffzarr.errors import GffError, InputError, RoiConflict, checks_keywords, redact, some
from gffzarr.io import Location, Storage, active_client, progress_bar, run_tasks
from gffzarr.sources import context_layers
from gffzarr.store import (
    CubeReader,
    Failure,
    Roi,
    RoiPlan,
    Snapshot,
    attempt,
    impossible_as_lines,
    impossible_values,
    load_context,
    open_for_writing,
    write_rois,
)

# The attribute of a forecast's daily layer that holds, as JSON, the source of each day.
ORIGINS = "origins"


@dataclasses.dataclass(frozen=True)
class Built:
    """An ROI in a store. `written` names the layers that this call added, and `impossible`
    counts by layer the values that were stored as missing."""

    roi: Roi
    tiles: int
    written: tuple[str, ...]
    impossible: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        if not self.written:
            return f"The store holds {self.roi.id} already."
        built = (
            f"Built {self.roi.id}: {self.tiles:,} tiles for {self.roi.post_date:%Y-%m-%d}, "
            f"with {', '.join(self.written)}."
        )
        return "\n".join([built, *impossible_as_lines({self.roi.id: self.impossible})])


@checks_keywords
def build(
    recipe: RecipeSource,
    store: Location,
    *,
    replace: bool = False,
    bands: needs.Bands | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Built:
    """Add a new ROI to a store, or the layers that it lacks there. It joins no fold.

    Parameters
    ----------
    recipe
        The ROI's place, day and sources: a YAML file, a dict or a `Recipe`.
    store : str or path
        The store's folder or URL. A new one is made if there is none.
    replace : bool
        Write anew an ROI that was built before. The release's ROIs are never replaced.
    bands : dict, optional
        The bands to take of each daily layer. By default, all.
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.
    progress : bool
        Whether to show progress.

    Returns
    -------
    Built
        The ROI, its number of `tiles`, and the layers that were `written`.

    Examples
    --------
    >>> import pathlib
    >>> from gffzarr.demo.event import invent_event
    >>> event = invent_event(pathlib.Path("event"), tiles_a_side=1)
    >>> recipe = {
    ...     "id": "my-flood",
    ...     "bbox": event.request["bbox"],
    ...     "date": event.request["date"],
    ...     "layers": ["hand"],
    ...     "sources": {"hand": {"files": "event/*-hand.tif"}},
    ... }
    >>> "hand" in gffzarr.build.build(recipe, "built-store").written
    True
    """
    recipe, bands = Recipe.load(recipe), bands or {}
    storage, roi = Storage(store, storage_options), recipe.roi_id
    digests = {name: needs.fingerprint(recipe, name, bands) for name in needs.layers_of(recipe)}
    if storage.is_empty():
        check_ready(recipe, list(digests), bands)
    snapshot, held, names = open_for_writing(storage), None, list(digests)
    if roi in snapshot.roi_table.index:
        cube = snapshot.reader(roi)
        if cube.roi.origin != "built":
            raise InputError(f"{roi} is an ROI of the release. Give the recipe another id.")
        if "kurosiwo_activation" in cube.roi.notes:
            raise InputError(
                f"{roi} was imported from Kuro Siwo, and a recipe would overwrite its labels. Give "
                "the recipe another id, or add layers with `gffzarr import-kurosiwo`."
            )
        if not replace:
            held, names = cube, [name for name in digests if name not in cube.layers]
            if changed := [
                name
                for name, digest in digests.items()
                if name not in names and cube.record(name).attributes["recipe_digest"] != digest
            ]:
                raise RoiConflict(f"The store holds {roi} with another {some(changed)}.")
    plan = plan_layers(recipe, names, bands, held, progress)
    with progress_bar(f"Building {roi}", 1, progress and bool(names)) as advance:
        failures = write_rois(storage, [plan], replace=replace, seen=snapshot, advance=advance)
    if failure := failures.get(roi):
        if failure.conflict:
            raise RoiConflict(failure.conflict)
        raise GffError(f"{roi} was not built: {redact(failure.message)}")
    after = Snapshot(storage)
    impossible = impossible_values(after, [roi]).get(roi, {})
    return Built(after.reader(roi).roi, len(plan.tiles), tuple(names), impossible)


def plan_layers(
    recipe: Recipe,
    names: list[str],
    bands: needs.Bands,
    held: CubeReader | None = None,
    progress: bool = False,
) -> RoiPlan:
    """Check that some layers of a recipe can be built, plan them and fetch their context.

    `held` is the cube in the store, if they are to be added to it.
    """
    check_ready(recipe, names, bands)
    plan = Planner(recipe, progress).plan(names, bands, held)
    return _with_context(plan, recipe.outlook is not None, progress)


def _with_context(plan: RoiPlan, with_origins: bool, progress: bool) -> RoiPlan:
    """Fetched first, so that a missing day is named before minutes go into the fine layers."""
    tasks = [partial(attempt, load_context, load) for load in plan.context.values()]
    with progress_bar("Fetching context", len(tasks), progress and bool(tasks)) as advance:
        results = run_tasks(tasks, lambda _: advance(1))
    if messages := [result.message for result in results if isinstance(result, Failure)]:
        raise GffError(redact(" ".join(dict.fromkeys(messages))))
    loaded: list[Any] = [partial(copy, result) for result in results]
    attributes = dict(plan.attributes)
    for name, result in zip(plan.context, results, strict=True):
        if with_origins and isinstance(result, context_layers.DailyContext):
            origins = {day: " and ".join(map(str, found)) for day, found in result.origins.items()}
            attributes[name] = {**attributes[name], ORIGINS: json.dumps(origins)}
    context = dict(zip(plan.context, loaded, strict=True))
    return dataclasses.replace(plan, context=context, attributes=attributes)


def check_ready(recipe: Recipe, names: list[str], bands: needs.Bands) -> None:
    """Refuse layers that lack credentials, or whose files the Dask workers cannot see."""
    if lacking := needs.lacking(recipe, names, bands):
        raise InputError(" ".join(lacking))
    if active_client() is None:
        return
    paths = [path for name in names for path in needs.files_of(recipe, name)]
    if "s1" in names and recipe.sources.s1.provider == "asf":
        recipe.downloads.path.mkdir(parents=True, exist_ok=True)
        paths.append(recipe.downloads.path)
    for path in paths:
        Storage(path).check_shared("Use a shared disk.")
