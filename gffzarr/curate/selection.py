"""`select`: from events and basins to ROIs, with the reason for every choice."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import geopandas
import numpy as np
import pandas as pd

from gffzarr import build as building
from gffzarr.curate import candidates, figures
from gffzarr.curate.basins import CANDIDATE_LEVEL, SELECTION_COLUMNS, Basins, read_basins
from gffzarr.curate.coverage import seen_part
from gffzarr.curate.cyclones import read_cyclones
from gffzarr.curate.floods import exclusions, read_floods
from gffzarr.curate.importing import check_credentials, write_activation
from gffzarr.curate.kurosiwo import Activation, read_kurosiwo
from gffzarr.curate.outputs import Folder
from gffzarr.curate.recipe import SelectionRecipe, SelectionSource
from gffzarr.curate.strata import COUNTED_SHARE, Quotas
from gffzarr.curate.walk import Site, Skip, Walk, last_day
from gffzarr.errors import GffError, InputError, checks_keywords, redact, some
from gffzarr.geo import csv_bytes
from gffzarr.io import Location, Storage
from gffzarr.schema import FLOODED_TILE_PIXELS
from gffzarr.store import Snapshot, index, roi_shapes

_log = logging.getLogger(__name__)

# So many failures in a row mean that a service is down, not that the candidates are bad.
MAX_FAILURES = 3
_COLUMNS = [
    *("roi", "source", "decision", "rule", "reason", "event_id", "began", "ended", "storm"),
    *("hybas_id", "impact", "population", "lon", "lat", "flooded", "basins"),
]


@dataclass(frozen=True)
class Selection:
    """The tables that were written, and the `distance` from the expected distribution."""

    candidates: pd.DataFrame
    events: pd.DataFrame
    strata: pd.DataFrame
    distance: float

    @property
    def summary(self) -> dict[str, Any]:
        decisions = self.candidates["decision"]
        skipped = self.candidates.loc[decisions == "skipped", "rule"]
        return {
            "events": len(self.events),
            "events_used": int(self.events["used"].sum()),
            "candidates": len(decisions),
            "taken": int((decisions == "taken").sum()),
            "failed": int((decisions == "failed").sum()),
            "skipped": skipped.value_counts().to_dict(),
            "basins_counted": float(self.strata["counted"].sum()),
            "distance": round(self.distance, 4),
        }

    def __str__(self) -> str:
        about = self.summary
        skipped = ", ".join(f"{count:,} for {rule}" for rule, count in about["skipped"].items())
        failed = self.candidates[self.candidates["decision"] == "failed"]
        lines = [
            "Used {events_used:,} of {events:,} events, giving {candidates:,} candidates.",
            f"Took {{taken:,}}; skipped {skipped or 'none'}.",
            "{basins_counted:,g} basins count; the distance from expected is {distance:.3f}.",
        ]
        failures = (f"{row.roi} failed: {row.reason}" for row in failed.itertuples())
        return "\n".join([*(line.format(**about) for line in lines), *failures])


@checks_keywords
def select(
    recipe: SelectionSource,
    out: str | os.PathLike[str],
    *,
    store: Location | None = None,
    build: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Selection:
    """Choose new ROIs from flood events and river basins, as the paper does.

    Parameters
    ----------
    recipe
        A YAML file or a dict that names the `floods` and the `basins`, and may change the rules.
    out : str or path
        The folder for the ROIs' build recipes, the tables and the figures.
    store : str or path, optional
        A store whose ROIs count toward spacing and quotas. By default, the recipe's.
    build : bool
        Build and label each ROI in the store before the next is chosen. A rerun carries on from a
        stop.
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.

    Returns
    -------
    Selection
        The `candidates` with the decision on each, the `events` and the `strata`.

    Examples
    --------
    >>> import geopandas, pandas as pd, shapely
    >>> basin = {"HYBAS_ID": 4080000010, "PFAF_ID": 40000000, "NEXT_DOWN": 0, "ENDO": 0}
    >>> basin |= {"riv_tc_usu": 1000, "pop_ct_usu": 500, "clz_cl_smj": 10}
    >>> outline = shapely.box(90, 23, 90.5, 23.5)
    >>> geopandas.GeoDataFrame([basin], geometry=[outline], crs=4326).to_file("basins.gpkg")
    >>> flood = {"began": "2020-07-01", "ended": "2020-07-09", "lon": 90.2, "lat": 23.2}
    >>> pd.DataFrame([flood]).assign(radius_km=100, dead=12).to_csv("events.csv", index=False)
    >>> recipe = {"floods": "events.csv", "basins": "basins.gpkg", "check_scenes": False}
    >>> gffzarr.curate.select(recipe, "selection").summary["taken"]
    1
    """
    given = SelectionRecipe.load(recipe, **({"store": os.fspath(store)} if store else {}))
    folder = Folder(out)
    storage = Storage(given.store, storage_options) if given.store else None
    if build and storage is None:
        raise InputError("`build=True` needs a store: give `store=`, or `store` in the recipe.")
    if build and storage:
        if f"{folder.storage.url}/".startswith(f"{storage.url}/"):
            raise InputError("OUT is inside the store; give it a folder of its own.")
        index.check_writable(storage)
        check_credentials(given.build, radar=True)
    held = Snapshot(storage) if storage and not (build and storage.is_empty()) else None

    tables = [
        read_floods(path, given.date_order, layer=given.floods_layer, setting="floods_layer")
        for path in given.floods
    ]
    floods = pd.concat(tables, ignore_index=True)
    reasons = exclusions(floods, given.since, given.until, given.causes)
    events = floods[reasons == ""]
    storms = read_cyclones(given.cyclones, given.date_order) if given.cyclones else None
    activations = read_kurosiwo(given.kurosiwo) if given.kurosiwo else []
    basins = read_basins(given.basins, CANDIDATE_LEVEL, SELECTION_COLUMNS)
    if basins.levels != [CANDIDATE_LEVEL]:
        _log.warning("The basins are of level %s; the paper's are of 8.", some(basins.levels))
    crossing = basins.cross(events.geometry.to_numpy())
    quotas = Quotas(basins, crossing, given.target_basins)
    listed = candidates.find(given, events, basins, crossing, storms)
    if given.stratify and len(listed) and not quotas.expected.any():
        raise InputError(
            f"No event covers {COUNTED_SHARE:.0%} of a basin, so no distribution is expected. "
            "Give the events outlines or a radius_km, or set `stratify: false`."
        )

    folder.mark()
    run = _Run(given, folder, quotas, storage if build else None, held)
    run.taken = int(listed["roi"].isin(run.walk.placed).sum())
    rows = [run.kurosiwo(activation, events) for activation in activations]
    rows += [run.candidate(candidate) for candidate in listed.itertuples(index=False)]
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"hybas_id": "Int64", "basins": "Int64"})
    accounts = _accounts(floods, reasons, events.index, crossing, listed)
    selection = Selection(table, accounts, quotas.table(), quotas.distance)
    note = " (invented data)" if given.build.get("invented") else ""
    _write(folder, selection, run.walk, events, note)
    return selection


class _Run:
    """The state of one selection as it goes.

    `storage` is where to build, if anywhere, and `held` the store as it was at the start.
    """

    def __init__(
        self,
        recipe: SelectionRecipe,
        folder: Folder,
        quotas: Quotas,
        storage: Storage | None,
        held: Snapshot | None,
    ) -> None:
        self.recipe, self.folder, self.storage = recipe, folder, storage
        self.basins: Basins = quotas.basins
        radar = building.Sources(**recipe.build.get("sources", {})).s1
        seen = partial(seen_part, settings=radar, answers=folder.storage)
        self.walk = Walk(recipe, quotas, seen) if recipe.check_scenes else Walk(recipe, quotas)
        self.taken = self.failures = 0
        for roi, site in self._sites(held, held.roi_table.index).items() if held else ():
            self.walk.place(roi, site)

    def _sites(self, store: Snapshot, ids: Any) -> dict[str, Site]:
        tiles = store.tiles
        flooded_tiles = (tiles["n_flooded"] > FLOODED_TILE_PIXELS).groupby(tiles["roi"]).sum()
        sites = {}
        for roi, shape in roi_shapes(store, ids).items():
            row = store.roi_table.loc[roi]
            wet = (
                row["label_source"] == "kurosiwo" or flooded_tiles[roi] >= self.recipe.flooded_tiles
            )
            flooded = bool(wet) if "floodmap" in row["layers"].split(",") else None
            sites[roi] = Site(shape, row["post_date"], row["post_date"], flooded)
        return sites

    def kurosiwo(self, activation: Activation, events: geopandas.GeoDataFrame) -> dict[str, Any]:
        """All of Kuro Siwo is taken, whatever the spacing and the quotas."""
        roi, day = activation.roi.id, pd.Timestamp(activation.roi.post_date)
        row = {"roi": roi, "source": "kurosiwo", "began": activation.flood_date.date()}
        if not self.recipe.since <= day.date() <= (self.recipe.until or day.date()):
            return row | _skipped(Skip("period", "it is outside `since` and `until`"))
        activation = activation.within_basin(self.basins)
        shape = activation.shape
        during = events[(events["began"] <= day) & (events["ended"] >= activation.flood_date)]
        row |= {"ended": day.date(), "event_id": some(during["id"][during.intersects(shape)])}
        if roi in self.walk.placed:
            return row | self._taken(roi, "it is in the store")
        write = partial(write_activation, activation, settings=self.recipe.build)
        site = Site(shape, day, day, True)
        return row | self._take(roi, site, write, "Kuro Siwo's labels are all taken")

    def candidate(self, candidate: Any) -> dict[str, Any]:
        roi, row = candidate.roi, candidate._asdict()
        row |= {"began": candidate.began.date(), "ended": candidate.ended.date()}
        row["lon"], row["lat"] = self.walk.centre(candidate.basin)
        if roi in self.walk.placed:
            return row | self._taken(roi, "it is in the store")
        area = self.walk.judge(candidate, self.taken)
        if isinstance(area, Skip):
            return row | _skipped(area)
        values = {
            "id": roi,
            "site": roi[: -len("-YYYY-MM-DD")],
            "dfo_id": str(candidate.event_id),
            "basin": int(self.basins.parents[candidate.basin]) or None,
            "onset": candidate.began.date(),
            "end": last_day(candidate),
            "labels": "auto",
        }
        path = self.folder.write_recipe(self.recipe.build | values, area)
        unchecked = "" if self.recipe.check_scenes else "; radar was not checked"
        outcome = self._take(
            roi,
            Site(area, candidate.began, candidate.ended, True),
            lambda to: building.build(path, to.url, storage_options=to.options),
            f"it passes every rule{unchecked}",
        )
        self.taken += outcome["decision"] == "taken"
        return row | outcome

    def _take(
        self, roi: str, planned: Site, write: Callable[[Storage], Any], reason: str
    ) -> dict[str, Any]:
        """An ROI that is not built counts whole, and as flooded."""
        if self.storage is None:
            self.walk.place(roi, planned)
            return self._taken(roi, reason) | {"flooded": None}
        _log.info("Building %s", roi)
        try:
            write(self.storage)
        except GffError as error:
            # An InputError is about this place and date, such as a lack of radar.
            self.failures += not isinstance(error, InputError)
            if self.failures >= MAX_FAILURES:
                raise GffError(
                    f"{MAX_FAILURES} builds in a row failed; run this again to carry on. The last: "
                    f"{redact(error)}"
                ) from None
            _log.warning("%s failed: %s", roi, redact(error))
            return {"decision": "failed", "rule": "build", "reason": redact(error)}
        self.failures = 0
        self.walk.place(roi, self._sites(Snapshot(self.storage), [roi])[roi])
        return self._taken(roi, reason)

    def _taken(self, roi: str, reason: str) -> dict[str, Any]:
        return {"decision": "taken", "reason": reason, **self.walk.placed[roi]}


def _skipped(skip: Skip) -> dict[str, Any]:
    return {"decision": "skipped", **skip._asdict()}


def _accounts(
    floods: pd.DataFrame,
    reasons: pd.Series,
    eligible: pd.Index,
    crossing: pd.DataFrame,
    listed: pd.DataFrame,
) -> pd.DataFrame:
    """Every record, as used or with the reason that it is not."""

    def per_record(pairs: pd.DataFrame) -> np.ndarray:
        return np.bincount(eligible[pairs["event"].to_numpy()], minlength=len(floods))

    counted, offered = per_record(crossing[crossing["share"] > COUNTED_SHARE]), per_record(listed)
    idle = f"it covers {COUNTED_SHARE:.0%} of no basin and gives no candidate"
    reasons = reasons.mask(
        (reasons == "") & (per_record(crossing) + offered == 0), "it touches no basin"
    )
    reasons = reasons.mask((reasons == "") & (counted + offered == 0), idle)
    table = pd.DataFrame(floods.drop(columns="geometry"))
    return table.assign(used=reasons == "", reason=reasons, basins=counted, candidates=offered)


def _write(
    folder: Folder, selection: Selection, walk: Walk, events: geopandas.GeoDataFrame, note: str
) -> None:
    table = selection.candidates
    taken = table[table["decision"] == "taken"]
    folder.keep_recipes(set(table.loc[table["decision"] != "skipped", "roi"]))
    for name in ("candidates", "events", "strata"):
        frame = getattr(selection, name).round({"lon": 4, "lat": 4})
        folder.storage.write(f"{name}.csv", csv_bytes(frame.convert_dtypes()))
    rois = pd.DataFrame(walk.placed.values(), list(walk.placed), ["lon", "lat"])
    rois["source"] = taken.set_index("roi")["source"].reindex(rois.index).fillna("store")
    folder.write_figure("figure3.png", figures.roi_map(rois, events.geometry.to_numpy(), note))
    folder.write_figure("figure4.png", figures.distributions(selection.strata, note))
    folder.mark(selection.summary)
