"""`gffzarr.open`, and the store object that it returns."""

import html
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gffzarr.io import Location
from gffzarr.store import Snapshot

if TYPE_CHECKING:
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
