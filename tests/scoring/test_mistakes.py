"""Maps of hits, misses and false alarms show what `evaluate` counts."""

import numpy as np
import pytest
from typer.testing import CliRunner

import gffzarr
from gffzarr.cli import app
from gffzarr.errors import InputError


def cells_in(axes):
    return np.bincount(axes.images[0].get_array().compressed(), minlength=4)[:4]


def test_an_rois_map_holds_its_counts(store, blurred):
    roi = store.roi_table.index[1]
    axes = gffzarr.plot.outcomes(store, blurred, roi).axes[0]
    counts = gffzarr.evaluate(store, blurred)["by"]["roi"][roi]["counts"]
    assert cells_in(axes).reshape(2, 2).tolist() == counts
    assert "3 days hidden" in axes.get_title() and "invented" in axes.get_title()


def test_the_worst_tiles_come_first(store, blurred):
    counts = gffzarr.evaluate(store, blurred).counts
    panels = gffzarr.plot.worst_tiles(store, blurred, count=3).axes
    wrong = [cells_in(axes)[1:3].sum() for axes in panels]
    assert wrong == (counts["fp"] + counts["fn"]).nlargest(3).tolist()


def test_the_command_draws_geotiffs_and_names_an_roi_that_they_lack(store, perfect):
    roi, lacking = store.roi_table.index[:2]
    (perfect / f"{lacking}.tif").unlink()
    options = ["--predictions", str(perfect), "--out", str(perfect / "map.png")]
    for chosen in ([roi], ["--worst", "1"]):
        result = CliRunner().invoke(app, ["plot", store.storage.url, *chosen, *options])
        assert result.exit_code == 0 and (perfect / "map.png").stat().st_size
    with pytest.raises(InputError, match=f"no prediction for {lacking}"):
        gffzarr.plot.outcomes(store, perfect, lacking)
