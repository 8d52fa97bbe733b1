"""The side file of a cube: what it holds, and every object's size and checksum.

It also lists the length of each chunk in each shard, so one request for it replaces a request for
every shard index, and tells a chunk that was never stored from a shard that has been lost.
"""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, NotRequired, Self, TypedDict

from gffzarr.errors import Damaged, StoreError
from gffzarr.grid import Grid
from gffzarr.store.roi import Roi

FORMAT_VERSION = 1


class ObjectRecord(TypedDict):
    size: int
    sha256: str
    chunks: NotRequired[list[int]]


def record_of(data: bytes) -> ObjectRecord:
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def digest(data: bytes) -> str:
    """A checksum short enough for a name."""
    return hashlib.sha256(data).hexdigest()[:16]


def to_json(document: Any) -> bytes:
    """The same bytes for the same content."""
    return json.dumps(document, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def parse_versioned(data: Any, kind: str, name: str) -> dict[str, Any]:
    """A JSON object whose `format` is `kind`, in a version that this release reads."""
    try:
        document = json.loads(bytes(data))
    except ValueError as error:
        raise Damaged(f"{name} is damaged, or not from gffzarr: it is not JSON.") from error
    if not isinstance(document, dict) or document.get("format") != kind:
        raise StoreError(f"{name} was not written by gffzarr.")
    if document["version"] > FORMAT_VERSION:
        raise StoreError(
            f"{name} has format version {document['version']}, and this gffzarr reads up to "
            f"version {FORMAT_VERSION}. Upgrade gffzarr."
        )
    return document


def sealed(kind: str, document: dict[str, Any]) -> bytes:
    """A versioned JSON object whose last member is the checksum of the bytes before it."""
    return _seal(to_json({"format": kind, "version": FORMAT_VERSION, **document})[:-1])


def _seal(body: bytes) -> bytes:
    return b'%s,"sha256":"%s"}' % (body, hashlib.sha256(body).hexdigest().encode())


def unsealed(data: Any, kind: str, name: str) -> dict[str, Any]:
    """The inverse of `sealed`."""
    body, seal, _ = bytes(data).rpartition(b',"sha256":"')
    if not seal or _seal(body) != bytes(data):
        raise Damaged(f"{name} is damaged. Run `gffzarr verify`.")
    return parse_versioned(data, kind, name)


def manifest_key(cube_path: str) -> str:
    return f"{cube_path.removesuffix('.zarr')}.manifest.json"


@dataclass(frozen=True)
class LayerRecord:
    """One stored layer. A daily layer's `days` count from 1970-01-01, and increase.

    `moments` holds the count, mean and variance of each band's finite values.
    """

    grid: Grid
    bands: tuple[str, ...]
    days: list[int] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    moments: list[list[float]] = field(default_factory=list)


@dataclass
class Manifest:
    """The record of what one cube holds.

    `claims` holds a digest of the tile list, and of the settings of each layer begun.
    """

    roi: Roi
    tile_count: int = 0
    columns: dict[str, str] = field(default_factory=dict)
    layers: dict[str, LayerRecord] = field(default_factory=dict)
    objects: dict[str, ObjectRecord] = field(default_factory=dict)
    claims: dict[str, str] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        layers = {name: vars(r) | {"grid": vars(r.grid)} for name, r in self.layers.items()}
        return sealed("gffzarr-cube", vars(self) | {"roi": self.roi.to_json(), "layers": layers})

    @classmethod
    def from_bytes(cls, data: Any, name: str) -> Self:
        document = unsealed(data, "gffzarr-cube", name)
        layers = {
            layer: LayerRecord(**r | {"grid": Grid(**r["grid"]), "bands": tuple(r["bands"])})
            for layer, r in document["layers"].items()
        }
        return cls(
            Roi.from_json(document["roi"]),
            document["tile_count"],
            document["columns"],
            layers,
            document["objects"],
            document["claims"],
        )
