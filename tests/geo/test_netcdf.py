import numpy as np
import pytest
import xarray as xr

from gffzarr.errors import InputError
from gffzarr.geo import open_netcdf

DAYS = np.array(["2020-02-28", "2020-02-29", "2020-03-01"], "datetime64[s]")
PACKED = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 10, "_FillValue": -99}


@pytest.fixture
def rain():
    """Invented, with a level of one value, and its axes in an unusual order."""
    values = np.arange(60.0).reshape(5, 1, 3, 4)
    values[0, 0, 1, 2] = np.nan
    axes = {"lon": np.arange(5.0), "level": [0], "time": DAYS, "lat": np.arange(4.0)}
    return xr.DataArray(values, axes, name="rain")


@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
def test_packed_fields_are_read_in_the_order_asked_for(tmp_path, rain, engine):
    scalars = {"step": np.timedelta64(36, "h"), "issued": DAYS[0]}
    path = tmp_path / "a.nc"
    rain.assign_coords(scalars).to_netcdf(path, engine=engine, encoding={"rain": PACKED})
    rows, cols = np.array([3, 2, 1]), np.array([4, 0, 1])
    expected = rain.isel(level=0, time=[1, 2], lat=rows, lon=cols).transpose("time", "lat", "lon")
    with open_netcdf(path) as file:
        np.testing.assert_array_equal(
            file.read("rain", {"time": slice(1, 3)}, rows, cols), expected
        )
        np.testing.assert_array_equal(file.times("time"), DAYS)
        assert {name: file.times(name) for name in scalars} == scalars
        with pytest.raises(InputError, match="3 values along time"):
            file.read("rain", {}, rows, cols)


@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, rain, engine):
    rain.to_netcdf(path := tmp_path / "a.nc", engine=engine)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cut short"), open_netcdf(path):
        pass
