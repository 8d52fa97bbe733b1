"""A store as one commit left it: its tables, its folds and the way to its cubes."""

import logging
import threading
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from gffzarr.errors import InputError, StoreError, check_known, checks_keywords, some
from gffzarr.io import Location, Range, Storage, fetch
from gffzarr.schema import PARTITIONS
from gffzarr.store import index
from gffzarr.store.manifest import Manifest, manifest_key
from gffzarr.store.moments import pool
from gffzarr.store.reader import CubeReader

if TYPE_CHECKING:
    import geopandas
    import xarray as xr

SPLITS = ("train", "val", "test", "all")
_log = logging.getLogger(__name__)


def partitions_of(fold: int, split: str) -> set[int]:
    """Fold k tests on partition k, validates on the next and trains on the other three."""
    check_known("split", [split], SPLITS)
    if fold not in range(PARTITIONS):
        raise InputError(f"fold is a whole number from 0 to {PARTITIONS - 1}, not {fold!r}.")
    test, val, every = {fold}, {(fold + 1) % PARTITIONS}, set(range(PARTITIONS))
    return {"train": every - test - val, "val": val, "test": test, "all": every}[split]


class Snapshot:
    """A store as it was when it was opened. Open it again to see later writes."""

    def __init__(self, storage: Storage, commit: index.Commit | None = None) -> None:
        self.storage = storage
        self.commit = commit or index.read_commit(storage)
        self._readers: dict[str, CubeReader] = {}

    @classmethod
    def open(
        cls, store: "Location | Snapshot", storage_options: Mapping[str, Any] | None = None
    ) -> Self:
        if isinstance(store, Snapshot):
            return store if isinstance(store, cls) else cls(store.storage, store.commit)
        return cls(Storage(store, storage_options))

    @staticmethod
    def storage_of(store: "Location | Snapshot", options: Mapping[str, Any] | None) -> Storage:
        """Where a store is, or will be, without opening it."""
        return store.storage if isinstance(store, Snapshot) else Storage(store, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.storage, self.commit)

    @property
    def identity(self) -> str:
        return self.commit.identity

    def _table(self, name: str) -> pd.DataFrame:
        table = index.read_tables(self.storage, self.commit, [name])[name]
        frame = table.to_pandas(use_threads=False)
        if "basin" in frame:
            frame["basin"] = frame["basin"].astype("Int64")
        return frame

    @cached_property
    def roi_table(self) -> pd.DataFrame:
        """The table `rois` without geometry. A partition of -1 means that an ROI is in no fold."""
        return self._table("rois").set_index("id")

    @cached_property
    def rois(self) -> "geopandas.GeoDataFrame":
        """One row for each ROI, by id, with the box around its tiles."""
        import geopandas
        import shapely

        bounds = self.roi_table[["west", "south", "east", "north"]].to_numpy()
        return geopandas.GeoDataFrame(self.roi_table, geometry=shapely.box(*bounds.T), crs=4326)

    @cached_property
    def tiles(self) -> pd.DataFrame:
        """One row for each tile. A batch's `index` is a position in this table."""
        tiles = self._table("tiles")
        return tiles.assign(has_radar=tiles["n_radar"] > 0)

    @cached_property
    def partitions(self) -> pd.Series:
        """The partition that lists each ROI, even an extra or one that the store lacks."""
        return self._table("partitions").set_index("roi")["partition"]

    @cached_property
    def extras(self) -> list[str]:
        """The release's ROIs that are not in its rois/, held or not. They are in no fold."""
        return sorted(index.read_membership(self.storage, self.commit).extras)

    @checks_keywords
    def absent(self, fold: int = 0, split: str = "all") -> list[str]:
        """The ROIs that the benchmark's partitions list for a split, and that this store lacks.

        Parameters
        ----------
        fold : int
            Which of the five folds, from 0 to 4.
        split : str
            "train", "val", "test" or "all". "all" is every ROI, whether or not a partition lists
            it.

        Returns
        -------
        list of str
            Their ids. Scores on a split that lacks any are partial.

        Examples
        --------
        >>> store.absent(0, "test")
        []
        """
        listed = self.partitions.index[self.partitions.isin(partitions_of(fold, split))]
        return listed.difference(self.roi_table.index).difference(self.extras).tolist()

    @checks_keywords
    def split_rois(self, fold: int, split: str, include_built: bool = False) -> pd.Index:
        """The ROIs of one split of a fold.

        Parameters
        ----------
        fold : int
            Which of the five folds, from 0 to 4.
        split : str
            "train", "val", "test" or "all". "all" is every ROI, whether or not a partition lists
            it.
        include_built : bool
            Let ROIs from outside the release into folds.

        Returns
        -------
        pandas.Index
            Their ids.

        Examples
        --------
        >>> roi in store.split_rois(0, "all")
        True
        """
        rois = self.roi_table
        chosen = rois["partition"].isin(partitions_of(fold, split))
        if not include_built:
            chosen &= rois["origin"] == "release"
        return rois.index if split == "all" else rois.index[chosen]

    @checks_keywords
    def lacking(self, layers: Collection[str], rois: Iterable[str]) -> dict[str, list[str]]:
        """Find the ROIs that lack some layers.

        Parameters
        ----------
        layers : list of str
            The layers to look for.
        rois : list of str
            The ids of the ROIs to look in.

        Returns
        -------
        dict
            For each ROI that lacks any of the layers, those that it lacks.

        Examples
        --------
        >>> store.lacking(["hand"], [roi])
        {}
        """
        held = self.roi_table["layers"].to_dict()
        short = {roi: [n for n in layers if n not in held[roi].split(",")] for roi in rois}
        return {roi: names for roi, names in short.items() if names}

    @checks_keywords
    def select(
        self,
        fold: int = 0,
        split: str = "all",
        *,
        tiles: pd.DataFrame | None = None,
        needs: Collection[str] = (),
        skip_incomplete: bool = False,
        include_built: bool = False,
    ) -> pd.DataFrame:
        """The tiles of one split of a fold.

        Parameters
        ----------
        fold : int
            Which of the five folds, from 0 to 4.
        split : str
            "train", "val", "test" or "all". "all" is every ROI, whether or not a partition lists
            it.
        tiles : pandas.DataFrame, optional
            Keep only these rows of `store.tiles`, in their order.
        needs : list of str
            Layers that each ROI must have. An extra that lacks one is left out, unless `tiles` asks
            for it.
        skip_incomplete : bool
            Leave out ROIs that lack a layer, which are otherwise an error.
        include_built : bool
            Let ROIs from outside the release into folds.

        Returns
        -------
        pandas.DataFrame
            Rows of `store.tiles`.

        Examples
        --------
        >>> set(store.select(0, "test")["roi"]) == set(store.split_rois(0, "test"))
        True
        """
        chosen = self.tiles if tiles is None else self.tiles.iloc[self._positions(tiles)]
        chosen = chosen[chosen["roi"].isin(self.split_rois(fold, split, include_built))]
        if short := self.lacking(needs, chosen["roi"].unique()):
            names = some(f"{roi} ({', '.join(layers)})" for roi, layers in short.items())
            if not (skip_incomplete or (tiles is None and set(short) <= set(self.extras))):
                raise StoreError(
                    f"{len(short)} ROIs lack layers: {names}. Ingest those layers, choose other "
                    "inputs, or leave the ROIs out with `skip_incomplete=True`."
                )
            _log.warning("Leaving out %d ROIs that lack layers: %s", len(short), names)
            chosen = chosen[~chosen["roi"].isin(short)]
        if chosen.empty:
            among = "" if tiles is None else " among the tiles given"
            raise InputError(
                f"The {split} split of fold {fold} has no tiles{among} in {self.storage}. "
                "Choose another fold or split, or ingest more ROIs."
            )
        return chosen

    def _positions(self, tiles: pd.DataFrame) -> np.ndarray:
        key = ["roi", "tile"]
        if not isinstance(tiles, pd.DataFrame) or not set(key) <= set(tiles.columns):
            raise InputError("tiles is a table with roi and tile columns, as store.tiles is.")
        known = pd.MultiIndex.from_frame(self.tiles[key])
        positions = known.get_indexer(pd.MultiIndex.from_frame(tiles[key]))
        if (positions < 0).any():
            unknown = (f"{roi} tile {n}" for roi, n in tiles.loc[positions < 0, key].to_numpy())
            raise InputError(f"{self.storage} does not hold {some(unknown)}.")
        for name in tiles.columns.intersection(["row", "col", "lon", "lat"]):
            # A table that went through a text file may have lost its last digits.
            if not np.allclose(tiles[name], self.tiles[name].iloc[positions], rtol=0, atol=1e-4):
                raise InputError(
                    f"tiles chooses among the store's tiles, but its {name} has been changed. "
                    "For other positions, use `size=`, `overlap=`, `shift=` or `windows=`."
                )
        return positions

    @checks_keywords
    def statistics(self, fold: int = 0, *, rois: Collection[str] | None = None) -> pd.DataFrame:
        """The count, mean and standard deviation of each band, over a fold's training ROIs.

        Parameters
        ----------
        fold : int
            Which of the five folds, from 0 to 4.
        rois : list of str, optional
            Use these ROIs instead of the fold's.

        Returns
        -------
        pandas.DataFrame
            `count`, `mean` and `std`, by layer and band.

        Examples
        --------
        >>> bool(store.statistics(fold=0).loc[("s1", "VV"), "std"] > 0)
        True
        """
        rois = self.split_rois(fold, "train") if rois is None else rois
        check_known("ROI", rois, self.roi_table.index)
        if not len(rois):
            raise InputError(f"Fold {fold} has no training ROIs in {self.storage}.")
        rows = self._table("statistics")
        rows = rows[rows["roi"].isin(rois)]
        band, bands = pd.MultiIndex.from_frame(rows[["layer", "band"]]).factorize()
        moments = np.zeros((len(rois), len(bands), 3))
        moments[rows["roi"].factorize()[0], band] = rows[["count", "mean", "variance"]].to_numpy()
        count, mean, variance = pool(moments).T
        columns = {"count": count.astype(np.int64), "mean": mean, "std": np.sqrt(variance)}
        return pd.DataFrame(columns, bands.set_names(["layer", "band"])).sort_index()

    def readers(
        self, rois: Iterable[str], cancel: threading.Event | None = None
    ) -> dict[str, CubeReader]:
        """Readers by ROI. The manifests not yet held are fetched together."""
        wanted = list(dict.fromkeys(rois))
        if new := [roi for roi in wanted if roi not in self._readers]:
            check_known("ROI", new, self.roi_table.index)
            paths = {roi: self.roi_table.at[roi, "path"] for roi in new}
            ranges = [Range(manifest_key(p), about=f"ROI {roi}") for roi, p in paths.items()]
            for roi, item, data in zip(
                new, ranges, fetch(self.storage, ranges, cancel), strict=True
            ):
                manifest = Manifest.from_bytes(data, f"{self.storage}/{item.key}")
                self._readers[roi] = CubeReader(self.storage, paths[roi], manifest)
        return {roi: self._readers[roi] for roi in wanted}

    def reader(self, roi: str) -> CubeReader:
        return self.readers([roi])[roi]

    @checks_keywords
    def cube(self, roi: str) -> "xr.DataTree":
        """All layers of one ROI, read lazily in Dask chunks of one shard. A lost shard is an error.

        Parameters
        ----------
        roi : str
            The ROI's id.

        Returns
        -------
        xarray.DataTree
            The fine layers are in the group `fine`, and each context layer has a group of its own.

        Examples
        --------
        >>> store.cube(roi)["fine"]["hand"].dims
        ('y', 'x')
        """
        from gffzarr.store.cubes import open_cube

        return open_cube(self.reader(roi))
