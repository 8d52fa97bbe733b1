"""Writing Zarr: shards from any number of workers, then the metadata from one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gffzarr.errors import InputError
from gffzarr.grid import Grid, Window
from gffzarr.io import Storage
from gffzarr.schema import CUBE_LAYERS, SHARD, TILE, Layer, mask_impossible, tally_impossible
from gffzarr.store import codec, layout, metadata
from gffzarr.store.context import Context
from gffzarr.store.impossible import IMPOSSIBLE
from gffzarr.store.manifest import (
    LayerRecord,
    Manifest,
    ObjectRecord,
    manifest_key,
    record_of,
    to_json,
)
from gffzarr.store.moments import moments_of, pool
from gffzarr.store.roi import Roi


@dataclass(frozen=True)
class Written:
    """Objects of one layer that are stored, but that no metadata mentions yet.

    `impossible` counts the values that were out of range, and are stored as missing.
    """

    layer: str
    record: LayerRecord
    objects: dict[str, ObjectRecord]
    impossible: int


class GroupWriter:
    """Writes the objects of the Zarr group at `path`, and returns a record of each by its key."""

    def __init__(self, storage: Storage, path: str = "") -> None:
        self.storage, self._prefix = storage, f"{path}/" if path else ""

    def write_shards(self, shards: Mapping[str, list[bytes]]) -> dict[str, ObjectRecord]:
        """Store shards, each given as its encoded chunks in C order, with b"" for absent ones."""
        packed = {key: codec.pack_shard(chunks) for key, chunks in shards.items() if any(chunks)}
        records = self._write(packed)
        # An interrupted run on other source files may have left values where there are now none.
        self.storage.delete(self._prefix + key for key in shards if key not in packed)
        return {
            key: {**record, "chunks": [len(chunk) for chunk in shards[key]]}
            for key, record in records.items()
        }

    def write_metadata(self, tree: metadata.Tree) -> dict[str, ObjectRecord]:
        """Make the shards visible: coordinates, then arrays, then groups, and the root last."""
        nodes = tree.nodes
        records: dict[str, ObjectRecord] = {}
        for objects in (
            {n.array.key(): codec.encode(n.values) for n in nodes.values() if n.values is not None},
            {f"{p}/zarr.json": to_json(n.array.metadata(n.attributes)) for p, n in nodes.items()},
            {f"{group}/zarr.json": to_json(document) for group, document in tree.groups.items()},
            {"zarr.json": to_json(tree.root)},
        ):
            records |= self._write(objects)
        return records

    def _write(self, objects: Mapping[str, bytes]) -> dict[str, ObjectRecord]:
        self.storage.write_many({self._prefix + key: data for key, data in objects.items()})
        return {key: record_of(data) for key, data in objects.items()}


class CubeWriter:
    """Writes the cube of an ROI. `attributes` gives extra attributes by layer name."""

    def __init__(
        self,
        storage: Storage,
        path: str,
        roi: Roi,
        attributes: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self.storage, self.path, self.roi = storage, path, roi
        self.attributes = attributes or {}
        self._group = GroupWriter(storage, path)

    def write_shard(
        self, name: str, shard: Window, pieces: Iterable[tuple[Window, np.ndarray]]
    ) -> Written:
        """Store one shard of a fine layer: `pieces`, each [band, y, x], with fill around them."""
        layer = CUBE_LAYERS[name]
        array = layout.fine_array(layer, self.roi.grid.shape)
        encoded = [b""] * (SHARD // TILE) ** 2
        moments = np.zeros((len(encoded), len(layer.bands), 3))
        with tally_impossible() as tally:
            for block, given in _into_chunks(layer, shard, pieces):
                chunk, _ = mask_impossible(given, layer.bands)
                slot, empty = layout.fine_slot(block.row, block.col), _is_fill(chunk, layer)
                encoded[slot] = b"" if empty else codec.encode(chunk, array.shuffle)
                if not layer.flags:
                    moments[slot] = moments_of(chunk)
        record = self._record(layer, self.roi.grid, layer.bands, pool(moments))
        key = layout.fine_key(array, shard.row, shard.col)
        return Written(name, record, self._group.write_shards({key: encoded}), tally.count)

    def write_context(self, name: str, context: Context) -> Written:
        layer = CUBE_LAYERS[name]
        values, impossible = mask_impossible(context.values, context.bands)
        values = values.astype(layer.dtype, copy=False)
        record = self._record(layer, context.grid, context.bands, moments_of(values))
        if layer.scale == "daily":
            days = np.asarray(context.days, "datetime64[D]")
            record = replace(record, days=days.astype(int).tolist())
        shards = {}
        for position, array in enumerate(layout.layer_arrays(layer, record)):
            stack = values[position] if layer.scale == "daily" else values
            step = array.chunks[0] if len(array.shape) == 3 else 1
            padding = [(0, -len(stack) % step), (0, 0), (0, 0)]
            chunks = np.pad(stack, padding, constant_values=layer.fill)
            shards[array.key()] = [
                b"" if _is_fill(chunk, layer) else codec.encode(chunk)
                for chunk in chunks.reshape(-1, step, *context.grid.shape)
            ]
        return Written(
            name, record, self._group.write_shards(shards), context.impossible + impossible
        )

    def publish(self, written: Sequence[Written], tile_columns: Mapping[str, Any]) -> Manifest:
        """Make written layers visible: arrays, groups, the root, then the manifest.

        Layers and columns that the cube already has are kept as they are.
        """
        key = manifest_key(self.path)
        columns = {name: np.asarray(values) for name, values in tile_columns.items()}

        def extend(old: bytes | None) -> bytes:
            manifest = Manifest.from_bytes(old, key) if old else Manifest(self.roi)
            _add_layers(manifest, written)
            for name, values in columns.items():
                manifest.columns.setdefault(name, values.dtype.name)
                manifest.tile_count = len(values)
            self._write_metadata(manifest, columns)
            return manifest.to_bytes()

        return Manifest.from_bytes(self.storage.update(key, extend), key)

    def _write_metadata(self, manifest: Manifest, columns: Mapping[str, np.ndarray]) -> None:
        tree = metadata.describe(manifest)
        new = {
            path: node._replace(values=columns.get(path, node.values))
            for path, node in tree.nodes.items()
            if f"{path}/zarr.json" not in manifest.objects
        }
        manifest.objects.update(self._group.write_metadata(tree._replace(nodes=new)))

    def _record(
        self, layer: Layer, grid: Grid, bands: tuple[str, ...], moments: np.ndarray
    ) -> LayerRecord:
        attributes = dict(self.attributes.get(layer.name, {}))
        return LayerRecord(
            grid, bands, attributes=attributes, moments=[] if layer.flags else moments.tolist()
        )


def _is_fill(chunk: np.ndarray, layer: Layer) -> bool:
    if layer.flags:
        return bool(chunk.flat[0] == layer.fill and (chunk == layer.fill).all())
    return bool(np.isnan(chunk.flat[0]) and np.isnan(chunk).all())


def _into_chunks(
    layer: Layer, shard: Window, pieces: Iterable[tuple[Window, np.ndarray]]
) -> Iterator[tuple[Window, np.ndarray]]:
    """A piece that is a whole chunk comes at once, while it is in the processor's cache.

    Chunks made of parts come last. Where pieces overlap, a whole chunk wins.
    """
    whole, partial = set(), {}
    shape = (len(layer.bands), TILE, TILE)
    for window, values in pieces:
        if values.shape != (shape[0], window.height, window.width):
            raise InputError(f"A piece of {layer.name} for {window} has shape {values.shape}.")
        inside = window.overlap(shard)
        for block in inside.blocks() if inside else ():
            part = block.overlap(window)
            assert part is not None
            if part == block:
                whole.add(block)
                yield block, values[:, *block.within(window)].astype(layer.dtype, copy=False)
                continue
            if block not in partial:
                partial[block] = np.full(shape, layer.fill, layer.dtype)
            partial[block][:, *part.within(block)] = values[:, *part.within(window)]
    yield from (item for item in partial.items() if item[0] not in whole)


def _add_layers(manifest: Manifest, written: Sequence[Written]) -> None:
    parts = defaultdict(list)
    for part in written:
        if part.layer not in manifest.layers:
            parts[part.layer].append(part)
    for name, layer_parts in parts.items():
        record = layer_parts[0].record
        if record.moments:
            moments = pool(np.array([part.record.moments for part in layer_parts]))
            record = replace(record, moments=moments.tolist())
        if impossible := sum(part.impossible for part in layer_parts):
            record = replace(record, attributes=record.attributes | {IMPOSSIBLE: impossible})
        manifest.layers[name] = record
        for part in layer_parts:
            manifest.objects.update(part.objects)
