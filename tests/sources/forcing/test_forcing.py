"""`read_forcing`, on real downloads where they are at hand and on invented ones."""

import sys

import eccodes
import netCDF4
import numpy as np
import pytest
import xarray as xr

import gffzarr
from gffzarr.errors import InputError
from gffzarr.sources.forcing import grib, series
from tests.support.climate import DAY, HOUR, dataset, running, truth, write_forecast
from tests.support.web import zipped

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")

START = np.datetime64("2021-07-12T00")
STAMPS = START + np.arange(49) * HOUR
LAT, LON = np.arange(0.5, -0.3, -0.25), np.arange(-0.5, 0.6, 0.25)
RAIN = truth("tp", STAMPS[1:], LAT, LON).reshape(2, 24, len(LAT), len(LON)).sum(axis=1)


def read(paths, layer="era5", **options):
    return gffzarr.read_forcing(paths, layer, **options)


def days_of(data):
    return [str(day)[:10] for day in data.time.values]


@pytest.fixture
def save(tmp_path):
    def save(data, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.nc"
        data.to_netcdf(path, **options)
        return path

    return save


def write_grib(path, data, edition=1, start=None):
    """Accumulations are steps of runs from 06 and 18 UTC, as in ERA5, or of one from `start`."""
    with open(path, "wb") as file:
        for name, parameter in {"t2m": 167, "tp": 228}.items():
            for stamp, field in zip(data.valid_time.values, data[name].values, strict=True):
                stamp = stamp.astype("M8[h]")
                issued = start or stamp - (name == "tp") * ((stamp.astype(int) - 7) % 12 + 1)
                message = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
                keys = {
                    "Ni": len(LON),
                    "Nj": len(LAT),
                    "latitudeOfFirstGridPointInDegrees": LAT[0],
                    "latitudeOfLastGridPointInDegrees": LAT[-1],
                    "longitudeOfFirstGridPointInDegrees": LON[0] % 360,
                    "longitudeOfLastGridPointInDegrees": LON[-1],
                    "iDirectionIncrementInDegrees": 0.25,
                    "jDirectionIncrementInDegrees": 0.25,
                    "paramId": parameter,
                    "dataDate": int(str(issued)[:10].replace("-", "")),
                    "dataTime": int(str(issued)[11:13]) * 100,
                    "endStep": int((stamp - issued) / HOUR),
                    "bitsPerValue": 16,
                }
                if name == "tp" and edition == 2 and start is None:
                    keys["stepRange"] = f"{keys['endStep'] - 1}-{keys['endStep']}"
                for key, value in keys.items():
                    eccodes.codes_set(message, key, value)
                eccodes.codes_set_values(message, field.ravel().astype(float))
                eccodes.codes_write(message, file)
                eccodes.codes_release(message)
    return path


def test_every_layout_gives_the_same_cube(save, tmp_path):
    new = dataset(["t2m", "tp"], STAMPS, LAT, LON)
    expected = read(save(new))
    assert days_of(expected) == ["2021-07-12", "2021-07-13"]
    np.testing.assert_allclose(expected.total_precipitation, RAIN, 1e-6)
    np.testing.assert_array_equal(
        expected.minimum_2m_air_temperature[1], new.t2m[24:48].min("valid_time")
    )

    old = new.drop_vars(["number", "expver"]).rename(valid_time="time")
    packing = {
        name: {"dtype": "i2", "scale_factor": scale, "add_offset": offset, "_FillValue": -32767}
        for name, scale, offset in (("t2m", 1e-3, 290.0), ("tp", 2e-8, 4e-4))
    }
    final = old.time < old.time[30]
    versions = xr.concat(
        [old.where(final), old.where(~final)], xr.DataArray([1, 5], dims="expver", name="expver")
    )
    archive = tmp_path / "zip.nc"
    archive.write_bytes(zipped({f"{name}.nc": save(new[[name]]).read_bytes() for name in new}))
    other_units = new.assign(
        t2m=(new.t2m - 273.15).assign_attrs(units="degC"),
        tp=(new.tp * 1e3).assign_attrs(units="mm"),
    )
    layouts = {
        "old": save(old, format="NETCDF3_64BIT", encoding=packing),
        "final and preliminary": save(versions),
        "zip": archive,
        "GRIB 1": write_grib(tmp_path / "1.grib", new),
        "GRIB 2": write_grib(tmp_path / "2.grib", new, 2),
        "0 to 360": save(new.assign_coords(longitude=LON % 360).sortby(["longitude", "latitude"])),
        "overlapping": [save(new.isel(valid_time=part)) for part in (slice(20, 49), slice(30))],
        "transposed": save(new.transpose().rename(latitude="lat", longitude="lon")),
        "other units": save(other_units),
        "its own result": save(expected),
    }
    for name, paths in layouts.items():
        result = read(paths)
        assert list(result) == list(expected), name
        xr.testing.assert_allclose(result, expected, rtol=1e-4)


@pytest.mark.parametrize("layer", ["era5", "era5_land"])
@pytest.mark.parametrize("convention", [truth, running])
def test_rain_is_right_in_both_conventions_whichever_layer_is_asked_for(layer, convention, save):
    [rain] = read(save(dataset(["tp"], STAMPS, LAT, LON, convention)), layer).values()
    np.testing.assert_allclose(rain.sel(time=["2021-07-12", "2021-07-13"]), RAIN, 1e-6)


def test_daily_rain_resampled_by_the_user_is_never_taken_a_day_early(save):
    hourly = dataset(["tp"], STAMPS[:48], LAT / 2.5, LON / 2.5)
    daily = xr.load_dataset(save(hourly)).resample(valid_time="1D").sum()
    with pytest.raises(InputError, match=r"ambiguous.*total_precipitation_sum"):
        read(save(daily), "era5_land")
    named = read(save(daily.rename(tp="total_precipitation_sum")), "era5_land")
    assert days_of(named) == ["2021-07-12", "2021-07-13"]


def test_midnights_alone_are_whole_days_of_era5_land_but_single_hours_of_era5(save):
    land = dataset(["tp", "pev"], STAMPS[24::24], LAT / 2.5, LON / 2.5, running)
    as_the_cds = {"encoding": {"valid_time": {"units": "seconds since 1970-01-01"}}}
    result = read(save(land, **as_the_cds), "era5_land")
    assert days_of(result) == ["2021-07-12", "2021-07-13"]
    np.testing.assert_array_equal(result.potential_evaporation_sum, land.pev)
    for layer in ("era5", "era5_land"):
        with pytest.raises(InputError, match="no whole day"):
            read(save(dataset(["tp", "t2m"], STAMPS[::24], LAT, LON), **as_the_cds), layer)


@pytest.mark.parametrize("name", ["t2m", "tp"])
@pytest.mark.parametrize("hole", ["absent", "nan"])
def test_a_day_that_lacks_one_hour_is_named_and_left_out(name, hole, save):
    data = dataset([name], STAMPS, LAT, LON)
    path = save(data.where(data.valid_time != STAMPS[29], drop=hole == "absent"))
    with pytest.warns(UserWarning, match="on 2021-07-13"):
        assert days_of(read(path)) == ["2021-07-12"]
    with pytest.raises(InputError, match="on 2021-07-13"):
        read(path, days=["2021-07-12", "2021-07-13"])


def test_six_hourly_fields_give_means_but_neither_rain_nor_extremes(save):
    path = save(dataset(["t2m", "tp"], STAMPS[::6], LAT, LON))
    with pytest.warns(UserWarning, match="6-hourly amounts"):
        assert list(read(path)) == ["mean_2m_air_temperature"]
    with pytest.raises(InputError, match="6-hourly amounts"):
        read(path, "era5_land", bands=["total_precipitation_sum"])


def test_a_forecasts_totals_since_its_start_are_differenced(save, tmp_path):
    start = START - 12 * HOUR
    stamps = start + np.arange(0, 67, 6) * HOUR
    data = dataset(["t2m", "tp"], stamps, LAT, LON, lambda *a: running(*a, start))
    steps = [
        write_grib(tmp_path / f"{i}.grib2", data.isel(valid_time=[i]), 2, start)
        for i in range(len(stamps))
    ]
    netcdf = write_forecast(tmp_path / "forecast.nc", (0, 0, 0, 0), start, 3)
    for paths in (steps, netcdf, save(data.assign_coords(forecast_reference_time=start))):
        result = read(paths, bounds=(LON[0], LAT[-1], LON[-1], LAT[0]))
        assert days_of(result) == ["2021-07-12", "2021-07-13"]
        np.testing.assert_allclose(result.total_precipitation, RAIN, 1e-3)


def test_a_forecasts_packing_noise_does_not_make_its_totals_hourly_amounts(tmp_path):
    """Each message is packed to its own range, which grows with rain elsewhere."""
    start = START - 2 * DAY
    data = dataset(["t2m", "tp"], start + np.arange(0, 97, 6) * HOUR, LAT, LON)
    data.tp[:] = np.random.default_rng(0).random((len(LAT), len(LON))) * 2e-3
    data.tp[:, 0, 0] = np.linspace(0, 0.7, len(data.tp))
    path = write_grib(tmp_path / "run.grib2", data, 2, start)
    result = read(path, bounds=(0, -0.25, 0.5, 0.25), days=["2021-07-12", "2021-07-13"])
    np.testing.assert_allclose(result.total_precipitation, 0, atol=2e-5)


def test_daily_statistics_follow_what_the_file_states(save):
    data = dataset(["tp"], STAMPS[::24], LAT, LON)
    data.valid_time.attrs["time_shift"] = "0 days 00:00:00"
    with pytest.raises(InputError, match="which daily statistic"):
        read(save(data))
    for how, hours in (("mean", 24), ("sum", 1)):
        data.attrs["history"] = f"daily_reduce(total_precipitation_0, how={how}, **{{}})"
        np.testing.assert_allclose(read(save(data)).total_precipitation, data.tp * hours)
    data.valid_time.attrs["time_shift"] = "0 days 03:00:00"
    with pytest.raises(InputError, match=r"\+3 h from UTC"):
        read(save(data))


def test_files_that_cannot_be_trusted_are_refused_by_name(save, tmp_path, monkeypatch):
    data = dataset(["t2m", "tp"], STAMPS, LAT, LON)
    whole, message = save(data), write_grib(tmp_path / "a.grib", data)
    cases = {
        "two different values": [whole, save(data + 1)],
        "3 values along number": save(data.drop_vars("number").expand_dims(number=3)),
        "is in 'degF'": save(data.assign(t2m=data.t2m.assign_attrs(units="degF"))),
        "different grids": [whole, save(data.assign_coords(latitude=LAT + 5))],
        "running total in": [whole, save(dataset(["tp"], STAMPS + 5 * DAY, LAT, LON, running))],
        "not NetCDF, GRIB or a ZIP": __file__,
        "No data file": tmp_path / "absent.nc",
    }
    for cause, paths in cases.items():
        with pytest.raises(InputError, match=cause):
            read(paths)
    classic = save(data.drop_vars("expver"), format="NETCDF3_64BIT")
    for content in (
        *(p.read_bytes() for p in (whole, classic, message)),
        zipped({"a.nc": "x" * 999}),
    ):
        (tmp_path / "cut").write_bytes(content[:-70])
        with pytest.raises(InputError, match="Cannot read cut"):
            read(tmp_path / "cut")
    monkeypatch.setattr(series, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="smaller area"):
        read(whole)
    grib._library.cache_clear()
    monkeypatch.setitem(sys.modules, "eccodes", None)
    with pytest.raises(InputError, match=r"pip install .*\[grib\]"):
        read(message)


@pytest.fixture
def real(shared):
    return lambda pattern: next((shared / "real").glob(f"*/{pattern}"))


def raw(path, name):
    with netCDF4.Dataset(path) as file:
        return file[name][:].astype(float).filled(np.nan)


def test_real_hourly_era5_rain_runs_from_one_oclock_to_midnight(real):
    path = real("new_era5_hourly_tp_*")
    with pytest.warns(UserWarning, match="total_precipitation on 2020-12-31"):
        rain = read(path).total_precipitation
    assert days_of(rain)[::364] == ["2020-01-01", "2020-12-30"]
    np.testing.assert_allclose(rain, raw(path, "tp")[1:-23].reshape(365, 24, 5, 9).sum(1), 1e-6)


def test_real_era5_land_rain_is_the_next_midnights_value(real):
    path = real("new_era5land_hourly_*")
    data = read(path, "era5_land")
    assert days_of(data)[::26] == ["2025-02-01", "2025-02-27"]
    np.testing.assert_array_equal(data.total_precipitation_sum, raw(path, "tp")[24::24])
    means = raw(path, "t2m").reshape(28, 24, 31, 31).mean(1)
    np.testing.assert_allclose(data.temperature_2m, means[:27], 1e-6)
    np.testing.assert_allclose(data.longitude, raw(path, "longitude"), atol=1e-6)
    np.testing.assert_array_equal(read(path).total_precipitation, data.total_precipitation_sum)


def test_real_daily_statistics_pass_unchanged(real):
    path = real("daily_era5_*")
    data = read(path)
    assert list(data) == ["mean_2m_air_temperature", "total_precipitation"]
    assert days_of(data)[::29] == ["2025-07-01", "2025-07-30"]
    np.testing.assert_array_equal(data.total_precipitation, raw(path, "tp"))
    path = real("daily_era5land_*")
    np.testing.assert_array_equal(read(path, "era5_land").temperature_2m, raw(path, "t2m"))


def test_real_old_global_file_is_unpacked_and_cut_across_its_seam(real):
    path = real("old_era5_swvl1_*")
    mean = raw(path, "swvl1").mean(0)
    [water] = read(path, "era5_land").values()
    np.testing.assert_allclose(water[0], mean, atol=1e-7)
    [water] = read(path, "era5_land", bounds=(-9, 41, 4, 50)).values()
    assert list(water.longitude) == [-10, -5, 0, 5]
    np.testing.assert_allclose(water[0], mean[8:11, [70, 71, 0, 1]], atol=1e-7)


def test_real_files_without_a_whole_day_say_why(real):
    with pytest.raises(InputError, match=r"total_precipitation on 2023-01-06.*6-hourly"):
        read(real("old_era5_tp_*"))
    with pytest.raises(InputError, match="no whole day for surface_net_solar_radiation_sum"):
        read(real("*ZIP_named_nc*"), "era5_land")
    with pytest.raises(InputError, match="no era5 variable"):
        read(real("*ZIP_named_nc*"))


def test_real_glofas_is_dated_by_the_day_it_covers_and_its_gaps_are_named(real):
    path = real("glofas_*.grib")
    with pytest.warns(UserWarning, match="2024-01-05 to 2024-01-06"):
        data = read(path, "glofas")
    assert data.sizes["time"] == 126 and days_of(data)[0] == "2024-01-01"
    assert (data.latitude[0], data.longitude[0]) == (-1.375, 28.975)
    with open(path, "rb") as file:
        for band in ("dis24", "rowe", "swir"):
            message = eccodes.codes_grib_new_from_file(file)
            assert eccodes.codes_get(message, "validityDate") == 20240102
            values = eccodes.codes_get_values(message).astype("f4")
            np.testing.assert_array_equal(data[band][0].values.ravel(), values)
    with pytest.raises(InputError, match="on 2024-01-05"):
        read(path, "glofas", days=["2024-01-04", "2024-01-05"])


@pytest.mark.parametrize(
    ("layer", "pattern"),
    [("era5", "*-era5.nc"), ("era5_land", "*-era5-land.nc"), ("glofas", "*_????-??-??.nc")],
)
def test_the_releases_own_files_pass_unchanged(layer, pattern, world):
    path = min(world.glob(f"rois/{pattern}"))
    data = read(path, layer)
    with xr.open_dataset(path) as file:
        assert set(data) == set(file) and days_of(data) == days_of(file)
        for band in file:
            np.testing.assert_array_equal(data[band], file[band])
