"""Writing Kuro Siwo's ROIs into a store."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from gffzarr.build import Recipe, check_ready, plan_layers
from gffzarr.curate.basins import PARTITION_LEVEL, Paths, read_basins
from gffzarr.curate.kurosiwo import Activation, read_kurosiwo
from gffzarr.curate.recipe import STAND_IN, build_settings
from gffzarr.errors import GffError, InputError, checks_keywords, redact
from gffzarr.geo import Coastline, bounds_of
from gffzarr.io import Location, Storage, progress_bar, with_folder
from gffzarr.store import RoiPlan, index, open_for_writing, write_rois

_CREDIT = {"source": "Kuro Siwo (Bountos and others), CC BY"}


@dataclass
class Imported:
    written: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        summary = f"Wrote {len(self.written)} ROIs; the store held {len(self.held)} already."
        return "\n".join([summary, *(f"{roi} failed: {why}" for roi, why in self.failed.items())])


@checks_keywords
def import_kurosiwo(
    folder: str | os.PathLike[str],
    store: Location,
    *,
    basins: Paths | None = None,
    build: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    replace: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Imported:
    """Add Kuro Siwo's labels and pre-event radar to a store, as ROIs that join no fold.

    Parameters
    ----------
    folder : str or path
        The folder that holds Kuro Siwo's tiles.
    store : str or path
        A store's folder or URL, or an open store.
    basins : optional
        HydroBASINS files. With them, tiles outside an ROI's main level-4 basin are dropped, as in
        the release.
    build : dict or str or path, optional
        Keys of a build recipe, as a dict or a YAML file. Its layers are fetched too.
    replace : bool
        Write anew the ROIs that were imported before.
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.
    progress : bool
        Whether to show progress.

    Returns
    -------
    Imported
        The ROIs that were written, and those that were left out. Printing it gives a summary.

    Examples
    --------
    >>> gffzarr.curate.import_kurosiwo("KuroSiwo", "kurosiwo-store")  # doctest: +SKIP
    """
    settings = build_settings(*with_folder({"layers": ["s1"]} if build is None else build))
    storage, report = Storage(store, storage_options), Imported()
    index.check_writable(storage)
    check_credentials(settings, radar=False)
    found = read_kurosiwo(folder)
    if basins:
        world = read_basins(basins, PARTITION_LEVEL)
        found = [activation.within_basin(world) for activation in found]
    with progress_bar("Importing", len(found), progress) as advance:
        for activation in found:
            try:
                wrote = write_activation(activation, storage, settings, replace)
                (report.written if wrote else report.held).append(activation.roi.id)
            except GffError as error:
                report.failed[activation.roi.id] = redact(error)
            advance(1)
    return report


def check_credentials(settings: Mapping[str, Any], radar: bool) -> None:
    """Refuse at once what would fail for every ROI."""
    recipe = Recipe.load({**settings, **STAND_IN})
    fetched = [name for name in recipe.layers if name != "s1"]
    check_ready(recipe, [*fetched, "s1"] if radar else fetched, {})


def write_activation(
    activation: Activation, storage: Storage, settings: Mapping[str, Any], replace: bool = False
) -> bool:
    """Write the layers that the store lacks, and say whether there were any."""
    roi, store = activation.roi, open_for_writing(storage)
    rois = store.roi_table
    held: list[str] = []
    if roi.id in rois.index:
        if rois.at[roi.id, "origin"] == "release":
            return False
        if "kurosiwo_activation" not in store.reader(roi.id).roi.notes:
            raise InputError(
                f"The store's {roi.id} was built from a recipe, so it is left as it is. "
                "Import into another store."
            )
        held = [] if replace else rois.at[roi.id, "layers"].split(",")
    wanted = settings.get("layers", Recipe.model_fields["layers"].default)
    fetched = [name for name in wanted if name not in ("s1", *held)]
    own = {name: source for name, source in activation.sources.items() if name not in held}
    if not (own or fetched):
        return False
    activation.folder.check_shared("Use a shared disk.")
    credits = dict.fromkeys(own, _CREDIT)
    # New stamps keep a replacement from taking up what a killed one read from older files.
    stamps = dict.fromkeys(own if replace else (), uuid4().hex)
    plan = RoiPlan(roi, activation.rowcols, Coastline().distance_km, own, {}, credits, stamps)
    if fetched:
        place = {"bbox": bounds_of(activation.shape), "date": roi.post_date.date()}
        built = plan_layers(Recipe.load({**settings, **place, "layers": fetched}), fetched, {})
        plan = dataclasses.replace(
            plan,
            fine={**own, **built.fine},
            context=built.context,
            attributes={**credits, **built.attributes},
        )
    if failures := write_rois(storage, [plan], replace=replace, seen=store):
        raise GffError(failures[roi.id].message)
    return True
