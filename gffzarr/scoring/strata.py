"""The subsets of tiles that are scored: the benchmark's own, and breakdowns."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gffzarr.schema import CLIMATE_ZONES, COASTAL_KM
from gffzarr.scoring.counts import CELLS, LABEL_CELLS
from gffzarr.scoring.formulas import Score, pool, pool_histograms
from gffzarr.scoring.histograms import HISTOGRAMS, PROBABILITY_TITLES, curves, probability_metrics


class Stratum(NamedTuple):
    title: str
    cells: list[str]
    holds: Callable[[pd.DataFrame], Any]

    def histogram(self, rows: pd.DataFrame) -> np.ndarray:
        """The sum of those rows of `Report.histograms` that are in this stratum."""
        return pool_histograms(rows.loc[self.holds(rows)], HISTOGRAMS[self.cells == LABEL_CELLS])


STRATA: Mapping[str, Stratum] = {
    "overall": Stratum("Overall", CELLS, lambda tiles: slice(None)),
    "kurosiwo": Stratum("Kuro Siwo", LABEL_CELLS, lambda t: t["label_source"] == "kurosiwo"),
    "coastal": Stratum("Coastal", CELLS, lambda tiles: tiles["coast_km"] <= COASTAL_KM),
    "inland": Stratum("Inland", CELLS, lambda tiles: tiles["coast_km"] > COASTAL_KM),
}

UNKNOWN = "Unknown"
# Whole weeks, so that no edge splits Sentinel-1's repeats of 6, 12, 18 and 24 days.
_LEADS = {"0-7 days": 7, "8-14 days": 14, "15-21 days": 21, "22+ days": np.inf}

BREAKDOWNS: Mapping[str, Callable[[pd.DataFrame], pd.Series]] = {
    "continent": lambda tiles: tiles["continent"].fillna(UNKNOWN),
    "climate_zone": lambda tiles: tiles["climate_zone"].map(CLIMATE_ZONES).fillna(UNKNOWN),
    "lead_time": lambda t: pd.cut(t["lead_days"], [-1, *_LEADS.values()], labels=list(_LEADS)),
    "roi": lambda tiles: tiles["roi"],
}


def pool_strata(
    tiles: pd.DataFrame, histograms: pd.DataFrame | None = None
) -> dict[str, Score | None]:
    """Each stratum's scores and curves, or None if it has no pixels."""
    scores = {name: pool(tiles.loc[s.holds(tiles)], s.cells) for name, s in STRATA.items()}
    for name, score in scores.items():
        if score and histograms is not None:
            histogram = STRATA[name].histogram(histograms)
            score |= probability_metrics(histogram) | curves(histogram)
        elif score:
            score |= dict.fromkeys(PROBABILITY_TITLES)
    return scores


def pool_breakdowns(
    tiles: pd.DataFrame, histograms: pd.DataFrame | None = None
) -> dict[str, dict[str, Score]]:
    """For each breakdown, the scores of the groups that have any pixels."""
    counts = tiles[["roi", *CELLS]]
    found = {}
    for name, groups in BREAKDOWNS.items():
        found[name] = {
            str(group): score | dict.fromkeys(PROBABILITY_TITLES)
            for group, rows in counts.groupby(groups(tiles), observed=True)
            if (score := pool(rows))
        }
        if histograms is not None:
            for group, rows in histograms.groupby(groups(histograms), observed=True):
                if score := found[name].get(str(group)):
                    score |= probability_metrics(pool_histograms(rows))
    return found
