"""`rois.parquet` and `tiles.parquet`: the index as GeoParquet, for GeoPandas and DuckDB."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from gffzarr.geo import cut_at_180, tiles_shape
from gffzarr.store import index
from gffzarr.store.footprints import box_areas_km2, tile_boxes
from gffzarr.store.manifest import to_json
from gffzarr.store.snapshot import Snapshot

ROIS, TILES = "rois.parquet", "tiles.parquet"
# Tiles are sorted by ROI, so a query on a box or an ROI reads few groups of this many rows.
_GROUP_ROWS = 20_000
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def geoparquet_objects(store: Snapshot, afresh: bool = False) -> dict[str, bytes]:
    """Both files, by key. Unless `afresh`, ROIs keep the outlines that the old file gives them."""
    tables = index.read_tables(store.storage, store.commit, ["rois", "tiles"])
    by_roi = [boxes for _, boxes in tile_boxes(store, store.roi_table.index)]
    boxes = np.concatenate([np.empty((0, 4)), *by_roi])
    shapes, crossing = shapely.box(*boxes.T), boxes[:, 2] > 180
    shapes[crossing] = cut_at_180(shapes[crossing])
    tiles = tables["tiles"].append_column("area_km2", pa.array(box_areas_km2(boxes)))
    known = {} if afresh else _outlines(store)
    pairs = zip(store.roi_table["path"], by_roi, strict=True)
    footprints = np.array([known.get(path) or tiles_shape(own) for path, own in pairs], object)
    return {ROIS: _with_shapes(tables["rois"], footprints), TILES: _with_shapes(tiles, shapes)}


def _outlines(store: Snapshot) -> dict[str, Any]:
    """The outline of each cube's tiles.

    By cube, whose tiles never change. Joining every ROI's tiles again would take seconds.
    """
    with suppress(FileNotFoundError, pa.ArrowException, shapely.errors.GEOSException):
        file = pq.ParquetFile(pa.BufferReader(store.storage.read(ROIS)))
        old = file.read(["path", "geometry"], use_threads=False).to_pydict()
        return dict(zip(old["path"], shapely.from_wkb(old["geometry"]), strict=True))
    return {}


def _with_shapes(table: pa.Table, shapes: Any) -> bytes:
    """GeoParquet 1.1, whose CRS is by default longitude and latitude."""
    bounds = pa.StructArray.from_arrays(list(shapely.bounds(shapes).T), _CORNERS)
    table = table.append_column("geometry", pa.array(shapely.to_wkb(shapes), pa.binary()))
    column = {
        "encoding": "WKB",
        "geometry_types": ["Polygon", "MultiPolygon"],
        "covering": {"bbox": {corner: ["bbox", corner] for corner in _CORNERS}},
    }
    about = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    table = table.append_column("bbox", bounds).replace_schema_metadata({"geo": to_json(about)})
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd", row_group_size=_GROUP_ROWS)
    return buffer.getvalue()
