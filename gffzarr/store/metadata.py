"""The Zarr metadata and coordinates of a cube, derived from its manifest.

They are written as plain JSON so that a store's bytes do not depend on the installed zarr.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gffzarr.grid import Grid
from gffzarr.schema import CUBE_LAYERS, Layer
from gffzarr.store import codec, layout
from gffzarr.store.manifest import FORMAT_VERSION, LayerRecord, Manifest

_GEOREFERENCED = {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"}
_EAST = {"standard_name": "longitude", "units": "degrees_east"}
_NORTH = {"standard_name": "latitude", "units": "degrees_north"}
_EASTING = {"standard_name": "projection_x_coordinate", "units": "m"}
_NORTHING = {"standard_name": "projection_y_coordinate", "units": "m"}
_CONVENTIONS = {"Conventions": "CF-1.11"}
_COLUMNS: dict[str, dict[str, str]] = {
    "row": {"long_name": "First pixel row of the tile"},
    "col": {"long_name": "First pixel column of the tile"},
    "lon": {"long_name": "Longitude of the tile's centroid", "units": "degrees_east"},
    "lat": {"long_name": "Latitude of the tile's centroid", "units": "degrees_north"},
    "coast_km": {"long_name": "Distance from the tile's edge to the sea", "units": "km"},
    "climate_zone": {"long_name": "HydroATLAS climate zone, or 0 where unknown"},
    "n_background": {"long_name": "Background pixels"},
    "n_permanent_water": {"long_name": "Permanent water pixels"},
    "n_flooded": {"long_name": "Flooded pixels"},
    "n_radar": {"long_name": "Pixels with radar"},
}


class Node(NamedTuple):
    """An array's metadata, with its values if it is a coordinate."""

    array: layout.ArrayLayout
    attributes: dict[str, Any]
    values: np.ndarray | None = None


class Tree(NamedTuple):
    """A Zarr group: every array by path, each subgroup's document by name, and its own document."""

    nodes: dict[str, Node]
    groups: dict[str, Any]
    root: dict[str, Any]


def coordinate(path: str, dim: str | None, values: np.ndarray, attributes: dict[str, Any]) -> Node:
    dtype = codec.STRING if values.dtype == object else values.dtype.name
    return Node(layout.small_array(path, dim, values.size, dtype), attributes, values)


def group_document(attributes: Mapping[str, Any], members: Mapping[str, Any]) -> dict[str, Any]:
    """A consolidated group. `members` maps paths below it to their own documents."""
    return {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": dict(attributes),
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": members},
    }


@cache
def crs_attributes(crs: str) -> dict[str, Any]:
    from pyproj import CRS

    cf = CRS(crs).to_cf()
    return {name: value for name, value in cf.items() if value is not None}


def _spatial_ref(prefix: str, crs: str) -> Node:
    return coordinate(f"{prefix}spatial_ref", None, np.array(0, "int32"), crs_attributes(crs))


def _georeference(grid: Grid, dims: tuple[str, str]) -> dict[str, Any]:
    # `zarr_conventions` is a list of objects by specification, which NetCDF cannot hold, so the
    # conventions are named here by their flat keys alone.
    return {
        "proj:code" if grid.crs.startswith("EPSG:") else "proj:wkt2": grid.crs,
        "spatial:dimensions": list(dims),
        "spatial:transform": list(grid.transform),
    }


def _axes(prefix: str, grid: Grid, dims: tuple[str, str]) -> list[Node]:
    """The coordinates of a grid, and its `spatial_ref` unless its CRS is "" for unknown."""
    north, east = _axis_attributes(grid.crs)
    return [
        coordinate(f"{prefix}{dims[0]}", dims[0], grid.y, {**north, "axis": "Y"}),
        coordinate(f"{prefix}{dims[1]}", dims[1], grid.x, {**east, "axis": "X"}),
        *([_spatial_ref(prefix, grid.crs)] if grid.crs else []),
    ]


@cache
def _axis_attributes(crs: str) -> tuple[dict[str, str], dict[str, str]]:
    """The attributes of the y and x axes, which are empty unless in degrees or metres."""
    from pyproj import CRS

    unit = CRS(crs).axis_info[0].unit_name if crs else ""
    return {"degree": (_NORTH, _EAST), "metre": (_NORTHING, _EASTING)}.get(unit, ({}, {}))


def _class_attributes(layer: Layer) -> dict[str, Any]:
    return {
        "flag_values": list(layer.flags),
        "flag_meanings": " ".join(layer.flags.values()),
        "nodata": layer.fill,
    }


def _layer_nodes(layer: Layer, record: LayerRecord) -> list[Node]:
    arrays = layout.layer_arrays(layer, record)
    nodes = []
    for array, band in zip(arrays, record.bands, strict=False):
        long_name = band.replace("_", " ") if layer.scale == "daily" else layer.long_name
        attributes: dict[str, Any] = {"long_name": long_name, **_GEOREFERENCED, **record.attributes}
        if layer.flags:
            attributes |= _class_attributes(layer)
        elif band in layer.units:
            attributes["units"] = layer.units[band]
        nodes.append(Node(array, attributes))
    dim = arrays[0].dims[0]
    if dim == "time":
        units = {"units": "days since 1970-01-01", "calendar": "proleptic_gregorian"}
        days = np.array(record.days, "int32")
        nodes.append(coordinate(f"{layer.group}/time", dim, days, {**units, "axis": "T"}))
    elif dim == layer.band_dim:
        nodes.append(coordinate(f"{layer.group}/{dim}", dim, np.array(record.bands, object), {}))
    return nodes


def describe(manifest: Manifest) -> Tree:
    """The metadata of a cube."""
    nodes = [_spatial_ref("", manifest.roi.grid.crs)]
    for name, dtype in manifest.columns.items():
        array = layout.small_array(name, "tile", manifest.tile_count, dtype)
        nodes.append(Node(array, {**_COLUMNS.get(name, {}), **_GEOREFERENCED}))
    attributes = {}
    for name, record in manifest.layers.items():
        layer = CUBE_LAYERS[name]
        nodes += _layer_nodes(layer, record)
        if layer.group not in attributes:
            dims = ("y", "x") if layer.scale == "fine" else ("latitude", "longitude")
            attributes[layer.group] = _georeference(record.grid, dims)
            nodes += _axes(f"{layer.group}/", record.grid, dims)

    documents = {node.array.path: node.array.metadata(node.attributes) for node in nodes}
    groups = {}
    for group, values in attributes.items():
        inside = {p.partition("/")[2]: d for p, d in documents.items() if p.startswith(f"{group}/")}
        groups[group] = group_document(values, inside)
    members = documents | {
        group: group_document(values, {}) for group, values in attributes.items()
    }
    identity = {**_CONVENTIONS, "gffzarr_format": FORMAT_VERSION}
    root = group_document(manifest.roi.attributes() | identity, members)
    return Tree({node.array.path: node for node in nodes}, groups, root)


def describe_maps(
    grid: Grid, maps: Sequence[tuple[Layer, Mapping[str, Any]]], attributes: Mapping[str, Any]
) -> Tree:
    """The metadata of a flat group of class maps, each given as a layer and its own attributes."""
    nodes = _axes("", grid, ("y", "x"))
    for layer, own in maps:
        array = replace(layout.fine_array(layer, grid.shape), path=layer.name)
        described = {**own, "long_name": layer.long_name, **_class_attributes(layer)}
        nodes.append(Node(array, described | (_GEOREFERENCED if grid.crs else {})))
    documents = {node.array.path: node.array.metadata(node.attributes) for node in nodes}
    root = group_document({**_CONVENTIONS, **attributes}, documents)
    return Tree({node.array.path: node for node in nodes}, {}, root)
