"""`gffzarr.open`, and the store object that it returns."""

import html
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gffzarr.io import Location
from gffzarr.schema import HISTORY_DAYS
from gffzarr.store import Snapshot

if TYPE_CHECKING:
    import geopandas

    from gffzarr.stream import Patches


class Store(Snapshot):
    """An open store: `rois`, `tiles`, `cube(roi)`, `statistics(fold)` and `patches(roi)`."""

    def patches(self, roi: str, **options: Any) -> "Patches":
        """An xbatcher generator of an ROI's tiles, each with its context window.

        Takes `labels` and the fields of `SampleSpec`. With `size` or `overlap`, it gives the
        windows of xbatcher's grid that touch the tiles.
        """
        from gffzarr.stream import Patches

        return Patches(self, roi, **options)

    def events(self, days: int = HISTORY_DAYS) -> "geopandas.GeoDataFrame":
        """The size of each ROI's flood, and the rain before it.

        Parameters
        ----------
        days : int
            How many days of rain to add up, ending on the event's day.

        Returns
        -------
        geopandas.GeoDataFrame
            The columns of `rois`, by ROI, with the outline of its tiles. `mapped_km2`,
            `flooded_km2` and `permanent_water_km2` are true areas on the ellipsoid. `rain_mm` is
            ERA5's, averaged over the tiles, and is NaN for an ROI without ERA5.

        Examples
        --------
        >>> events = store.events()
        >>> bool((events["flooded_km2"] <= events["mapped_km2"]).all())
        True
        """
        from gffzarr.store import event_table

        return event_table(self, days)

    def info(self) -> dict[str, Any]:
        """What `gffzarr info --json` prints."""
        from gffzarr.store import summarise

        return summarise(self)

    def __repr__(self) -> str:
        from gffzarr.store import as_text

        return as_text(self.info())

    def _repr_html_(self) -> str:
        columns = [
            "site",
            "post_date",
            "lead_days",
            "partition",
            "continent",
            "label_source",
            "tiles",
        ]
        table = self.roi_table[columns].to_html(max_rows=10, border=0)
        return f"<pre style='white-space: pre-wrap'>{html.escape(repr(self))}</pre>{table}"


def open(store: Location | Snapshot, storage_options: Mapping[str, Any] | None = None) -> Store:
    """Open the store in a folder or at any fsspec URL. Nothing but `store.json` is read yet."""
    return Store.open(store, storage_options)
