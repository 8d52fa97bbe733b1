import pytest
import torch

from gffzarr.errors import InputError
from gffzarr.schema import SampleSpec
from gffzarr.training import Settings
from gffzarr.training.augment import augmented

BANDS = ("v_component_of_wind_10m", "surface_pressure", "u_component_of_wind_10m")


def test_flips_and_turns_move_layers_labels_and_wind_together():
    """The wind blows up the slope of pressure, which is also the slope of the ground."""
    spec = SampleSpec(("dem", "era5"), {"era5": BANDS}, window_cells=4, days=1, size=4)
    east, north = torch.arange(4.0).expand(4, 4), -torch.arange(4.0)[:, None].expand(4, 4)
    slope = 2 * east + 5 * north + 20
    weather = torch.stack([torch.full((4, 4), 5.0), slope, torch.full((4, 4), 2.0)])
    batch = {"dem": slope[None, None], "floodmap": slope[None].byte(), "era5": weather[None, None]}
    before, winds = {name: values.clone() for name, values in batch.items()}, set()
    torch.manual_seed(0)
    for _ in range(200):
        result = augmented(batch, ["flip", "rotate"], spec)
        v, pressure, u = result["era5"][0, 0]
        assert (u == pressure[0, 1] - pressure[0, 0]).all()
        assert (v == pressure[0, 0] - pressure[1, 0]).all()
        assert (result["dem"] == pressure).all() and (result["floodmap"] == pressure).all()
        winds.add((float(u[0, 0]), float(v[0, 0])))
    assert len(winds) == 8
    torch.testing.assert_close(batch, before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"size": (64, 32)}, "square"), ({"bands": {"era5": BANDS[:2]}}, "both of the wind's")],
)
def test_what_cannot_be_turned_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Settings.load(settings, augment=["rotate"])
