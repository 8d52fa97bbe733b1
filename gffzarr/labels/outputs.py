"""Writing class maps so that they appear whole or not at all, and replace only our own."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gffzarr.errors import InputError
from gffzarr.geo import Raster, write_cog
from gffzarr.io import PARTIAL, Storage
from gffzarr.labels.mosaic import Mosaic, by_cell
from gffzarr.schema import CUBE_LAYERS, SHARD, Layer
from gffzarr.store import GroupWriter, RecordFile, layout, metadata, to_json

RECORD = RecordFile("labels")
_ROOT = "zarr.json"
_TAG = "gffzarr_digest"


def _digest(maps: Mapping[str, Mosaic], attributes: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(to_json(dict(attributes)))
    for name, mosaic in maps.items():
        digest.update(repr((name, mosaic.grid, sorted(mosaic.chunks))).encode())
        for tile in sorted(mosaic.chunks):
            digest.update(mosaic.chunks[tile])
    return digest.hexdigest()


def _layer(name: str) -> Layer:
    return CUBE_LAYERS.get(name) or replace(CUBE_LAYERS["floodmap"], name=name)


def _own(name: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The map of an ensemble's member names that member as its mapper."""
    member = name.partition("_")[2]
    return {**attributes, "mapper": member} if member else dict(attributes)


def _taken(storage: Storage) -> InputError:
    return InputError(
        f"{storage} holds other labels. Choose a new place, or replace them with `overwrite=True`."
    )


class GeoTiffOutput:
    """One cloud-optimised GeoTIFF. Making this checks that the place may be written."""

    def __init__(self, storage: Storage, overwrite: bool) -> None:
        self.storage, self.overwrite, self.held = storage, overwrite, None
        if storage.exists(""):
            with suppress(InputError), Raster(storage).open() as file:
                self.held = file.dataset.tags().get(_TAG)
            if self.held is None:
                raise InputError(f"{storage} exists and is not from gffzarr. Choose a new name.")

    def write(self, maps: Mapping[str, Mosaic], attributes: Mapping[str, Any]) -> None:
        [(name, mosaic)], digest = maps.items(), _digest(maps, attributes)
        if self.held == digest:
            return
        if self.held and not self.overwrite:
            raise _taken(self.storage)
        folder, _, key = self.storage.url.rpartition("/")
        parent, tags = self.storage.beside(folder or "/"), {**attributes, _TAG: digest}
        write_cog(parent, key, mosaic.grid, _layer(name), mosaic.pieces(), tags)


class FolderOutput:
    """A Zarr group, whose root `zarr.json` is the last thing written and the first removed.

    `request` says what was asked for, so that other labels are refused before any work is done.
    """

    def __init__(self, storage: Storage, overwrite: bool, request: Mapping[str, Any]) -> None:
        self.storage, self.overwrite = storage, overwrite
        self.request = hashlib.sha256(to_json(dict(request))).hexdigest()
        self._check(RECORD.read_before_writing(storage))

    def _check(self, record: dict[str, Any] | None) -> None:
        self.old = record or {}
        self.complete = bool(self.old) and self.storage.exists(_ROOT)
        if self.complete and not self.overwrite and self.old["request"] != self.request:
            raise _taken(self.storage)

    def write(
        self,
        maps: Mapping[str, Mosaic],
        attributes: Mapping[str, Any],
        tile_table: bytes | None = None,
    ) -> None:
        """Write the maps and their attributes.

        With a `tile_table`, the folder also gets that and a GeoTIFF of each map.
        """
        with RECORD.claim(self.storage) as (storage, record):
            # Another command may have written here while these maps were made.
            self._check(record)
            self._write(storage, maps, attributes, tile_table)

    def _write(
        self,
        storage: Storage,
        maps: Mapping[str, Mosaic],
        attributes: Mapping[str, Any],
        tile_table: bytes | None,
    ) -> None:
        digest = _digest(maps, attributes)
        if self.complete and not self.overwrite:
            if self.old["digest"] == digest:
                return
            raise _taken(storage)
        grid = next(iter(maps.values())).grid
        described = [(_layer(name), _own(name, attributes)) for name in maps]
        tree, group = metadata.describe_maps(grid, described, attributes), GroupWriter(storage)
        files = ["tiles.csv", *(f"{name}.tif" for name in maps)] if tile_table else []
        self._clear(storage)
        RECORD.write(
            storage,
            {"request": self.request, "digest": digest, "arrays": list(tree.nodes), "files": files},
        )
        for name, mosaic in maps.items():
            for shards in _shards(tree.nodes[name].array, mosaic):
                group.write_shards(shards)
            if tile_table:
                tags = _own(name, attributes)
                write_cog(storage, f"{name}.tif", grid, _layer(name), mosaic.pieces(), tags)
        if tile_table:
            storage.write(files[0], tile_table)
        group.write_metadata(tree)

    def _clear(self, storage: Storage) -> None:
        """Remove what the record lists: metadata first, as a lost shard would read as unmapped."""
        arrays, files = (
            [name for name in self.old.get(kind, ()) if "/" not in name and name.strip(".")]
            for kind in ("arrays", "files")
        )
        if self.old:
            storage.delete([_ROOT, *(f"{name}/{_ROOT}" for name in arrays), *files])
        for name in arrays:
            storage.delete_folder(name)
        if storage.local:
            for leftover in Path(storage.root).glob(f".{'[0-9a-f]' * 32}{PARTIAL}"):
                os.remove(leftover)


def _shards(array: layout.ArrayLayout, mosaic: Mosaic) -> Iterator[dict[str, list[bytes]]]:
    """The chunks of each shard by its key, a round of requests at a time."""
    cells = by_cell(mosaic.chunks, SHARD)
    for start in range(0, len(cells), 64):
        shards = [next(cell[0].blocks(SHARD)) for cell in cells[start : start + 64]]
        yield {
            layout.fine_key(array, shard.row, shard.col): [
                mosaic.chunks.get(tile, b"") for tile in shard.blocks()
            ]
            for shard in shards
        }
