"""Choosing the cube that a writer fills, so that no two writers mix different values in one."""

from collections.abc import Mapping
from functools import partial
from itertools import count

from gffzarr.errors import Damaged, RoiConflict
from gffzarr.io import Storage
from gffzarr.store import layout
from gffzarr.store.manifest import Manifest, digest, manifest_key, to_json
from gffzarr.store.plans import RoiPlan
from gffzarr.store.stamps import COASTLINE, TILES, parse_stamps, stamps_key


class _Taken(Exception):
    """A cube is being filled with another of what the message names."""


def claim(storage: Storage, plan: RoiPlan, held: str | None, replace: bool) -> tuple[str, Manifest]:
    """The path and manifest of the first revision that is free, or begun with the same plan.

    `held` is the ROI's committed cube. Unless it is to be replaced, no other will do.
    """
    for revision in count(layout.revision_of(held) + replace if held else 0):
        path = layout.cube_path(plan.roi.id, revision)
        committed, replacing = path == held, bool(held and replace)
        try:
            stake = partial(_with_settings, plan, committed, replacing)
            manifest = Manifest.from_bytes(storage.update(manifest_key(path), stake), path)
            if plan.stamps:
                stake = partial(_with_stamps, plan.stamps, manifest, committed, replacing)
                storage.update(stamps_key(path), stake)
            return path, manifest
        except (_Taken, Damaged) as error:
            if committed and isinstance(error, Damaged):
                raise
            if committed:
                raise RoiConflict(f"The store holds {plan.roi.id} with another {error}.") from error
    raise AssertionError


def _with_settings(plan: RoiPlan, committed: bool, replacing: bool, old: bytes | None) -> bytes:
    """The manifest, with a claim on the tile list and on each layer's settings."""
    settings = {name: to_json(dict(plan.attributes.get(name, {}))) for name in plan.layers}
    settings[TILES] = plan.tiles.astype("<i8").tobytes()
    manifest = Manifest.from_bytes(old, plan.roi.id) if old else Manifest(plan.roi)
    if to_json(manifest.roi.to_json()) != to_json(plan.roi.to_json()):
        raise _Taken("description or grid")
    if replacing and manifest.claims.keys() - settings.keys():
        raise _Taken("set of layers")
    for name, data in settings.items():
        if committed and name in manifest.layers:
            continue
        if manifest.claims.setdefault(name, digest(data)) != digest(data):
            raise _Taken("tile list" if name == TILES else f"{name}, half written")
    return manifest.to_bytes()


def _with_stamps(
    stamps: Mapping[str, str],
    manifest: Manifest,
    committed: bool,
    replacing: bool,
    old: bytes | None,
) -> bytes:
    """The cube's stamps, with those of what is yet to be written.

    What a killed writer finished is taken up only if it came from the same files. What it only
    began is written again whole, so its stamp gives way, except that a replacement can move on.
    """
    known = parse_stamps(old)
    finished = {*manifest.layers, *((TILES, COASTLINE) if manifest.columns else ())}
    for name, stamp in stamps.items():
        if name in finished:
            if not committed and known.get(name) != stamp:
                raise _Taken(name)
        elif replacing and known.get(name, stamp) != stamp:
            raise _Taken(name)
        else:
            known[name] = stamp
    return to_json(known)
