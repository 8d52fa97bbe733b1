"""What a store holds, in a few lines."""

from collections import Counter
from typing import Any

from gffzarr.errors import counted, some
from gffzarr.schema import CUBE_LAYERS, LAYERS
from gffzarr.store.index import NO_PARTITION
from gffzarr.store.snapshot import Snapshot


def summarise(store: Snapshot) -> dict[str, Any]:
    rois, tiles = store.roi_table, store.tiles
    held = Counter(name for names in rois["layers"] for name in names.split(","))
    listed = rois[rois["partition"] != NO_PARTITION].groupby("partition")["tiles"]
    with_s1 = rois.index.difference(list(store.lacking(["s1"], rois.index)))
    blind = tiles[~tiles["has_radar"] & tiles["roi"].isin(with_s1)]
    extras = rois.index.intersection(store.extras)
    return {
        "store": str(store.storage),
        "identity": store.identity,
        "rois": len(rois),
        "tiles": len(tiles),
        "invented_rois": int(rois["invented"].sum()),
        "events": [f"{day:%Y-%m-%d}" for day in rois["post_date"].agg(["min", "max"]).dropna()],
        "layers": {name: held[name] for name in CUBE_LAYERS if name in held},
        "label_sources": rois["label_source"].value_counts().to_dict(),
        "partitions": {int(n): {"rois": len(part), "tiles": int(part.sum())} for n, part in listed},
        "absent": store.absent(),
        "unlisted": rois.index[rois["partition"] == NO_PARTITION].difference(extras).tolist(),
        "extras": extras.tolist(),
        "lacking": store.lacking([name for name in LAYERS if name in held], rois.index),
        "without_radar": {roi: part.tolist() for roi, part in blind.groupby("roi")["tile"]},
    }


def gaps_as_lines(summary: dict[str, Any], limit: int) -> list[str]:
    """One line for each kind of gap, naming up to `limit` ROIs."""
    gaps = {
        "Listed in a partition but absent": summary["absent"],
        "In no partition, so in no fold": summary["unlisted"],
        "Extras, so in no fold": summary["extras"],
        "Short of layers": [f"{roi} ({', '.join(v)})" for roi, v in summary["lacking"].items()],
        "Tiles without radar": [
            f"{roi} (tile {some(v)})" for roi, v in summary["without_radar"].items()
        ],
    }
    return [f"{kind}: {some(names, limit)}" for kind, names in gaps.items() if names]


def as_text(summary: dict[str, Any], limit: int = 10) -> str:
    count = summary["rois"]
    layers = (name if n == count else f"{name} ({n})" for name, n in summary["layers"].items())
    lines = [f"{summary['store']}: {counted(count, 'ROI')}, {summary['tiles']:,} tiles"]
    if summary["invented_rois"]:
        lines.append(f"Invented data, not real floods: {counted(summary['invented_rois'], 'ROI')}")
    if count:
        lines += [
            f"Events: {' to '.join(summary['events'])}",
            f"Layers: {', '.join(layers)}",
            f"Labels: {', '.join(f'{k} ({n})' for k, n in summary['label_sources'].items())}",
        ]
    for number, part in summary["partitions"].items():
        lines.append(f"Partition {number}: {counted(part['rois'], 'ROI')}, {part['tiles']:,} tiles")
    return "\n".join([*lines, *gaps_as_lines(summary, limit)])
