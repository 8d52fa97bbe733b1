"""What is derived from the index: STAC, the intake catalog and the ROI table as Zarr."""

from gffzarr.store.catalogs.derived import LEDGER, read_ledger, refresh

__all__ = ["LEDGER", "read_ledger", "refresh"]
