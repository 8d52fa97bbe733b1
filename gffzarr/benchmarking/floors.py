"""Predictions that need no training. A model that does not beat them has learnt nothing useful."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gffzarr.schema import BACKGROUND, UNLABELLED, SampleSpec
from gffzarr.scoring import Mask, metrics
from gffzarr.store import Snapshot
from gffzarr.stream import loader


@dataclass(frozen=True)
class Floor:
    """Water where the first band of `layer` is under `threshold`, one of `candidates`."""

    layer: str
    candidates: tuple[float, ...] = ()
    unit: str = ""
    threshold: float = -np.inf

    @property
    def spec(self) -> SampleSpec:
        return SampleSpec((self.layer,))

    def _values(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Infinite, and so dry, where data is missing. Radar is 0 beyond its swath."""
        values = batch[self.layer][:, 0]
        if self.unit == "dB":
            values = 10 * values.log10()
        return values.nan_to_num(torch.inf, torch.inf, torch.inf)

    def __call__(self, batch: Mapping[str, Tensor]) -> Tensor:
        water = self._values(batch) < self.threshold
        return torch.stack([~water, water], dim=1).float()

    def fitted(self, store: Snapshot, tiles: pd.DataFrame, mask: Mask) -> "Floor":
        """This floor, set to the lowest candidate that has the best F1 on `tiles`."""
        if not self.candidates:
            return self
        edges = torch.tensor(self.candidates)
        bins = len(edges) + 1
        counts = torch.zeros(2 * bins, dtype=torch.int64)
        batches = loader(store, split="all", tiles=tiles, inputs=(self.layer, "floodmap"))
        with closing(iter(batches)) as stream:
            for batch in stream:
                labels = batch["floodmap"]
                scored = (labels != UNLABELLED) & ~_masked(store, batch["index"], mask)
                place = torch.bucketize(self._values(batch), edges, right=True)
                place += bins * (labels != BACKGROUND)
                counts += torch.bincount(place[scored], minlength=2 * bins)
        (*false_alarms, dry), (*hits, wet) = counts.view(2, bins).cumsum(dim=1).tolist()
        scores = [
            metrics(dry - fp, fp, wet - tp, tp)["f1"] or 0.0
            for fp, tp in zip(false_alarms, hits, strict=True)
        ]
        return replace(self, threshold=self.candidates[int(np.argmax(scores))])


def _masked(store: Snapshot, positions: Tensor, mask: Mask) -> Tensor:
    tiles = store.tiles.iloc[positions.numpy()]
    cover = [
        store.reader(str(roi)).read_tiles(mask.layer, rows[["row", "col"]])[:, 0]
        for roi, rows in tiles.groupby("roi", sort=False)
    ]
    return torch.from_numpy(np.concatenate(cover) == mask.value)


FLOORS: Mapping[str, Floor] = {
    "all-dry": Floor("hand"),
    "hand-threshold": Floor("hand", tuple(n / 4 for n in range(1, 121)), "m"),
    # Above -15 dB, speckle on dry land would count as water.
    "radar-water": Floor("s1", tuple(n / 2 for n in range(-60, -29)), "dB"),
}
