"""The static STAC catalog: one collection, and an item for each ROI. Every link is relative."""

from typing import Any

import numpy as np
import pandas as pd

from gffzarr.geo import covering_bounds
from gffzarr.grid import wrap_longitude
from gffzarr.schema import CUBE_LAYERS, Layer
from gffzarr.store.manifest import LayerRecord
from gffzarr.store.reader import CubeReader

CATALOG = "catalog.json"
COLLECTION = "stac/collection.json"
ZARR = "application/vnd.zarr; version=3"
_ID = "gff"
_TITLE = "Global Flood Forecasting"
_CITATION = (
    "Victor, B., Letard, M., Naylor, P., Douch, K., Longépé, N., He, Z. and Ebel, P. (2024). "
    "Off to new Shores: A Dataset & Benchmark for (near-)coastal Flood Inundation Forecasting. "
    "arXiv:2409.18591."
)
_PROVIDERS = (
    (
        "GFF authors",
        "The release and its model-made labels, CC0-1.0.",
        "zenodo.org/records/14184289",
    ),
    ("Kuro Siwo", "Labels made by its experts, CC BY.", "github.com/Orion-AI-Lab/KuroSiwo"),
    ("Copernicus", "Sentinel-1 and the GLO-30 DEM, under the Copernicus terms.", "copernicus.eu"),
    ("ECMWF", "ERA5, ERA5-Land and GloFAS, under the Copernicus terms.", "ecmwf.int"),
    ("Alaska Satellite Facility", "HAND, CC0-1.0.", "asf.alaska.edu"),
    ("HydroSHEDS", "HydroATLAS, CC-BY-4.0.", "hydrosheds.org/hydroatlas"),
    ("ESA WorldCover", "Land cover, CC-BY-4.0.", "esa-worldcover.org"),
    ("Dartmouth Flood Observatory", "The flood events.", "floodobservatory.colorado.edu"),
)


def item_key(roi: str) -> str:
    return f"stac/items/{roi}.json"


def thumbnail_key(roi: str) -> str:
    return f"stac/items/{roi}.png"


def _extensions(**versions: str) -> list[str]:
    site = "https://stac-extensions.github.io"
    return [f"{site}/{name}/v{version}/schema.json" for name, version in versions.items()]


def _link(rel: str, href: str, media_type: str = "application/json") -> dict[str, str]:
    return {"rel": rel, "href": href, "type": media_type}


def _instant(moment: Any) -> str:
    return f"{pd.Timestamp(moment).isoformat()}Z"


def _bbox(west: float, south: float, east: float, north: float) -> list[float]:
    """Across 180°, STAC wants an eastern edge less than the western."""
    return [west, south, east if east <= 180 else float(wrap_longitude(east)), north]


def _geometry(west: float, south: float, east: float, north: float) -> dict[str, Any]:
    spans = [(west, east)] if east <= 180 else [(west, 180.0), (-180.0, east - 360.0)]
    boxes = [[[[w, south], [e, south], [e, north], [w, north], [w, south]]] for w, e in spans]
    if len(boxes) == 1:
        return {"type": "Polygon", "coordinates": boxes[0]}
    return {"type": "MultiPolygon", "coordinates": boxes}


def catalog() -> dict[str, Any]:
    return {
        "type": "Catalog",
        "stac_version": "1.1.0",
        "id": "gffzarr",
        "description": f"{_TITLE}, as one Zarr cube for each region of interest.",
        "links": [_link("root", f"./{CATALOG}"), _link("child", f"./{COLLECTION}")],
    }


def collection(rois: pd.DataFrame, tables: dict[str, str]) -> dict[str, Any]:
    bbox = [-180.0, -90.0, 180.0, 90.0]
    period: list[str | None] = [None, None]
    if len(rois):
        west, south, east, north = covering_bounds(
            rois[["west", "south", "east", "north"]].to_numpy()
        )
        # In STAC, a box across 180° has its east below its west.
        bbox = [west, south, east - 360 if east > 180 else east, north]
        period = [_instant(rois["pre_date"].min()), _instant(rois["post_date"].max())]
    description = "Flood events: 10 m radar, terrain and labels with coarse weather and basins."
    if rois["invented"].any():
        description += " This store holds invented data, which describes no real flood."
    return {
        "type": "Collection",
        "stac_version": "1.1.0",
        "stac_extensions": _extensions(scientific="1.0.0"),
        "id": _ID,
        "title": _TITLE,
        "description": description,
        "license": "CC0-1.0",
        "providers": [
            {
                "name": name,
                "description": text,
                "roles": ["producer", "licensor"],
                "url": f"https://{site}",
            }
            for name, text, site in _PROVIDERS
        ],
        "sci:doi": "10.5281/zenodo.14184289",
        "sci:citation": _CITATION,
        "extent": {"spatial": {"bbox": [bbox]}, "temporal": {"interval": [period]}},
        "assets": {
            name: {
                "href": f"../{key}",
                "type": "application/vnd.apache.parquet",
                "roles": ["metadata"],
            }
            for name, key in tables.items()
        },
        "links": [
            _link("root", f"../{CATALOG}"),
            _link("parent", f"../{CATALOG}"),
            _link("license", "https://creativecommons.org/publicdomain/zero/1.0/", "text/html"),
            _link("cite-as", "https://doi.org/10.5281/zenodo.14184289", "text/html"),
            *(_link("item", f"./items/{roi}.json", "application/geo+json") for roi in rois.index),
        ],
    }


def item(cube: CubeReader, bounds: list[float]) -> dict[str, Any]:
    roi, href = cube.roi, f"../../{cube.path}"
    groups: dict[str, list[Layer]] = {}
    for layer in CUBE_LAYERS.values():
        if layer.name in cube.layers:
            groups.setdefault(layer.group, []).append(layer)
    assets = {
        group: _asset(f"{href}/{group}", layers, cube.layers[layers[0].name])
        for group, layers in groups.items()
    }
    if "floodmap" in cube.layers:
        assets["thumbnail"] = {
            "href": f"./{roi.id}.png",
            "type": "image/png",
            "roles": ["thumbnail"],
        }
    facts = {k: v for k, v in roi.attributes().items() if k not in ("id", "pre_date", "post_date")}
    return {
        "type": "Feature",
        "stac_version": "1.1.0",
        "stac_extensions": _extensions(projection="2.0.0", datacube="2.3.0", zarr="1.1.0"),
        "id": roi.id,
        "collection": _ID,
        "bbox": _bbox(*bounds),
        "geometry": _geometry(*bounds),
        "properties": {
            "datetime": _instant(roi.post_date),
            "start_datetime": _instant(roi.pre_date),
            "end_datetime": _instant(roi.post_date),
            "gff:tiles": cube.manifest.tile_count,
            **{f"gff:{name}": value for name, value in facts.items()},
        },
        "assets": assets,
        "links": [
            _link("root", f"../../{CATALOG}"),
            _link("parent", "../collection.json"),
            _link("collection", "../collection.json"),
            _link("store", href, ZARR),
        ],
    }


def _asset(href: str, layers: list[Layer], record: LayerRecord) -> dict[str, Any]:
    grid, scale = record.grid, layers[0].scale
    west, south, east, north = grid.bounds
    y, x = ("y", "x") if scale == "fine" else ("latitude", "longitude")
    coded = grid.crs.startswith("EPSG:")
    spatial = {"type": "spatial", "reference_system": int(grid.crs[5:]) if coded else grid.crs}
    dimensions: dict[str, Any] = {
        x: {**spatial, "axis": "x", "extent": [west, east], "step": grid.x_step},
        y: {**spatial, "axis": "y", "extent": [south, north], "step": -grid.y_step},
    }
    variables: dict[str, Any] = {}
    for layer in layers:
        if scale == "daily":
            days = np.array(record.days, "datetime64[D]")
            dimensions["time"] = {"type": "temporal", "extent": [*map(_instant, days[[0, -1]])]}
            for band in record.bands:
                variables[band] = {"dimensions": ["time", y, x], "unit": layer.units[band]}
        elif len(layer.bands) > 1:
            bands = layer.bands if scale == "fine" else record.bands
            dimensions[layer.band_dim] = {"type": "bands", "values": list(bands)}
            variables[layer.name] = {"dimensions": [layer.band_dim, y, x]}
        else:
            variables[layer.name] = {"dimensions": [y, x], "unit": layer.units[layer.name]}
    return {
        "href": href,
        "type": ZARR,
        "title": "; ".join(layer.long_name for layer in layers),
        "roles": ["data"],
        "bands": [{"name": name} for name in variables],
        "zarr:zarr_format": 3,
        "zarr:node_type": "group",
        "zarr:consolidated": True,
        "proj:code" if coded else "proj:wkt2": grid.crs,
        "proj:shape": list(grid.shape),
        "proj:transform": list(grid.transform),
        "cube:dimensions": dimensions,
        "cube:variables": {name: {"type": "data", **rest} for name, rest in variables.items()},
    }
