import numpy as np
import rasterio

from gffzarr.forecast import forecast
from gffzarr.training import save_run
from tests.training.test_saving import LowGround


def test_a_saved_module_forecasts(store, recipe, tmp_path):
    save_run(LowGround(2), store, tmp_path / "run")
    request = {"bbox": recipe["bbox"], "date": "2022-08-17", "sources": recipe}
    forecast(tmp_path / "run", tmp_path / "out", **request)
    with rasterio.open(tmp_path / "out" / "probability.tif") as file:
        chance = file.read(1)
    assert np.nanmin(chance) < 0.1 and np.nanmax(chance) > 0.9
