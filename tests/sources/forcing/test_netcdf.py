"""NetCDF by what it declares, and refusals where it declares nothing. All values are invented."""

import numpy as np
import pytest
import xarray as xr

import gffzarr
from gffzarr.errors import InputError
from gffzarr.schema import LAYERS
from gffzarr.sources.forcing.variables import RULES, VARIABLES
from tests.support.climate import DAY, HOUR, dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")

START = np.datetime64("2026-07-09T00", "ns")
DAYS = START + np.arange(3) * DAY
LAT, LON = np.array([51, 50.9]), np.array([6, 6.1])
# Millimetres in each hour of three days.
RAIN = np.concatenate([np.repeat([2, 1, 0.5, 0.5], 6) * scale for scale in (1, 2, 0.5)])
TOTALS = {"2026-07-09": 24, "2026-07-10": 48, "2026-07-11": 12}
SO_FAR = np.concatenate([[0], np.cumsum(RAIN)])


def cf(name, values, stamps, bounds=None, **attributes):
    field = np.multiply.outer(np.broadcast_to(values, len(stamps)), np.ones((2, 2)))
    data = xr.Dataset(
        {name: (("time", "lat", "lon"), field, attributes)},
        {"time": stamps, "lat": LAT, "lon": LON},
    )
    if bounds is not None:
        data["time_bnds"] = ("time", "nv"), np.stack(bounds, axis=1)
        data.time.attrs["bounds"] = "time_bnds"
        data.time.encoding |= {"units": "days since 2000-01-01", "dtype": "f8"}
        data.time_bnds.encoding["dtype"] = "f8"
    return data


@pytest.fixture
def read(tmp_path):
    def read(data, layer="era5", **options):
        data.to_netcdf(tmp_path / "a.nc")
        return gffzarr.read_forcing(tmp_path / "a.nc", layer, **options)

    return read


def by_day(data, scale=1000):
    [band] = data.values()
    values = (band.values[:, 0, 0].astype(float) * scale).round(3)
    return {str(day)[:10]: value for day, value in zip(data.time.values, values, strict=True)}


@pytest.mark.parametrize("hours", [1, 6, 24])
@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_bounds_decide_the_day_wherever_the_stamp_is(hours, place, read):
    starts = START + np.arange(0, 72, hours) * HOUR
    stamps = starts + np.timedelta64(int(place * hours * 60), "m")
    bounds, amounts = (starts, starts + hours * HOUR), RAIN.reshape(-1, hours).sum(axis=1)
    for name, values, about in (
        ("tp", amounts, {"units": "mm", "cell_methods": "time: sum"}),
        ("total_precipitation", amounts / 1000, {"units": "m"}),
        ("pr", amounts / hours / 3600, {"units": "kg m-2 s-1", "cell_methods": "area: time: mean"}),
        ("rain", amounts / hours, {"units": "mm/hr", "standard_name": "lwe_precipitation_rate"}),
    ):
        assert by_day(read(cf(name, values, stamps, bounds, **about))) == TOTALS, name


def test_days_that_are_not_utc_days_are_not_taken_for_them(read):
    starts = DAYS + 6 * HOUR
    with pytest.raises(InputError, match="no whole day"):
        read(cf("total_precipitation", 0.01, DAYS, (starts, starts + DAY), units="m"))


def test_a_day_bounded_by_its_first_and_last_hours_is_that_day(read):
    data = cf("tp", [24, 48, 12], DAYS + 11 * HOUR, (DAYS, DAYS + 23 * HOUR), units="mm")
    assert by_day(read(data)) == TOTALS


def test_bounds_for_rain_leave_hourly_temperatures_instants(read):
    ends = START + np.arange(25) * HOUR
    data = read(cf("t2m", 280 + np.arange(25), ends, (ends - HOUR, ends), units="K"))
    assert data.to_array()[:, 0, 0, 0].values.tolist() == [291.5, 280, 303]


def test_cell_methods_choose_the_band(read):
    for word in ("minimum", "maximum", "mean"):
        data = read(cf("t2m", 20, DAYS, units="degrees_Celsius", cell_methods=f"time: {word}"))
        assert list(data) == [f"{word}_2m_air_temperature"]
        assert by_day(data, 1) == dict.fromkeys(TOTALS, 293.15)
    with pytest.raises(InputError, match="no whole day"):
        read(cf("surface_pressure", 1e5, DAYS, units="Pa", cell_methods="time: point"))
    with pytest.raises(InputError, match="mean of amounts"):
        read(cf("tp", 1, DAYS, units="mm", cell_methods="time: mean"))


@pytest.mark.parametrize("layer", ["era5", "era5_land"])
@pytest.mark.parametrize("units", ["days", "hours", "seconds"])
def test_daily_tp_is_never_a_day_early_however_it_is_saved(layer, units, read):
    data = cf("tp", [24, 48, 12], DAYS, units="mm")
    data.time.encoding["units"] = f"{units} since 1970-01-01"
    with pytest.raises(InputError, match=r"ambiguous.*`accumulation`"):
        read(data, layer)
    assert by_day(read(data, layer, accumulation="daily")) == TOTALS
    early = read(data, layer, accumulation="since_midnight")
    assert by_day(early) == {"2026-07-08": 24, "2026-07-09": 48, "2026-07-10": 12}
    for declared in ({"cell_methods": "time: sum"}, {"units": "mm/day"}):
        assert by_day(read(data.assign(tp=data.tp.assign_attrs(declared)), layer)) == TOTALS


@pytest.mark.parametrize(
    ("accumulation", "ends", "start_of"),
    [
        ("per_step", np.r_[3:25:3, 30:73:6], lambda end: end - np.where(end > 24, 6, 3)),
        ("buckets", np.arange(1, 73), lambda end: (end - 1) // 6 * 6),
        ("buckets", np.arange(3, 73, 3), lambda end: (end - 1) // 6 * 6),
    ],
)
def test_the_setting_settles_what_values_cannot(accumulation, ends, start_of, read):
    data = cf("tp", SO_FAR[ends] - SO_FAR[start_of(ends)], START + ends * HOUR, units="mm")
    with pytest.raises(InputError, match="`accumulation`"):
        read(data)
    assert by_day(read(data, accumulation=accumulation)) == TOTALS


def test_a_hole_among_steps_is_not_taken_for_a_longer_step(read):
    ends = np.delete(np.arange(6, 73, 6), 5)
    data = read(cf("tp", 1, START + ends * HOUR, units="mm"), accumulation="per_step")
    assert by_day(data) == {"2026-07-09": 4, "2026-07-11": 4}


def test_a_total_that_stands_after_one_shower_is_not_summed_as_hours(read):
    ends = np.arange(1, 25)
    data = cf("tp", np.clip(ends - 3, 0, 2), START + ends * HOUR, units="mm")
    with pytest.raises(InputError, match="ambiguous"):
        read(data)
    assert by_day(read(data, accumulation="since_midnight")) == {"2026-07-09": 2}


def test_a_run_with_a_time_axis_and_no_step_0_has_its_first_day(read):
    ends = np.arange(6, 73, 6)
    data = cf("tp", SO_FAR[ends], START + ends * HOUR, units="mm")
    assert by_day(read(data.assign_coords(forecast_reference_time=START))) == TOTALS
    scaled = xr.concat([data, data * 2], xr.DataArray([0, 1], dims="number", name="number"))
    second = read(scaled.assign_coords(forecast_reference_time=START), member=1)
    assert by_day(second, 500) == TOTALS


def as_cfgrib(runs, steps, amount):
    """ECMWF's rain by run and step. `amount` takes the hours at which the run and the step end."""
    values = [[np.full((2, 2), amount(run, run + step)) for step in steps] for run in runs]
    time, step = START + np.array(runs) * HOUR, (np.array(steps) * HOUR).astype("m8[ns]")
    return xr.Dataset(
        {"tp": (("time", "step", "lat", "lon"), values, {"units": "mm"})},
        {"time": time, "step": step, "lat": LAT, "lon": LON},
        {"GRIB_centre": "ecmf"},
    )


def test_ecmwfs_products_by_run_and_step(read):
    def so_far(run, end):
        return SO_FAR[end] - SO_FAR[run]

    era5 = as_cfgrib(range(-6, 72, 12), range(1, 13), lambda run, end: RAIN[(end - 1) % 72])
    assert by_day(read(era5)) == TOTALS
    for steps in ([24], range(1, 25)):
        assert by_day(read(as_cfgrib([0, 24, 48], steps, so_far), "era5_land")) == TOTALS
    assert by_day(read(as_cfgrib([0], [24, 48, 72], so_far))) == TOTALS


@pytest.mark.parametrize("hours", [6, 24])
def test_a_forecast_that_its_user_has_differenced_is_not_differenced_again(hours, read):
    steps = range(hours, 73, hours)
    data = as_cfgrib([0], steps, lambda run, end: SO_FAR[end] - SO_FAR[end - hours])
    with pytest.raises(InputError, match="`accumulation`"):
        read(data)
    assert by_day(read(data, accumulation="per_step")) == TOTALS


@pytest.mark.parametrize("layer", ["era5", "era5_land"])
def test_a_providers_names_read_for_every_band_alike_hourly_or_daily(layer, read):
    rules = RULES[layer]
    keys = list({rule.variable: None for rule in rules.values()})
    hourly = dataset(keys, START + np.arange(49) * HOUR, LAT, LON).drop_vars("expver")
    expected = read(hourly, layer)
    assert list(expected) == list(LAYERS[layer].bands)
    long_names = {key: VARIABLES[key].name for key in keys}
    means = {rule.variable: band for band, rule in rules.items() if rule.statistic == "mean"}
    for names in (long_names, long_names | means):
        xr.testing.assert_equal(read(hourly.rename(names), layer), expected)
    daily = expected[[band for band in rules if rules[band].statistic in ("mean", "sum")]]
    short = daily.rename({band: rules[band].variable for band in daily})
    xr.testing.assert_equal(read(short.rename(long_names), layer), daily)
    xr.testing.assert_equal(read(short, layer, accumulation="daily"), daily)


def test_steps_of_half_an_hour(read):
    stamps = START + np.arange(49) * np.timedelta64(30, "m")
    data = read(cf("t2m", 280 + np.arange(49), stamps, units="K"))
    assert data.isel(latitude=0, longitude=0, time=0).to_array().values.tolist() == [
        303.5,
        280,
        327,
    ]


MONTHS = np.arange("2026-01", "2026-04", dtype="M8[M]").astype("M8[ns]")


@pytest.mark.parametrize(
    "data",
    [
        cf("total_precipitation", 0.1, MONTHS, units="m"),
        cf("total_precipitation", 0.1, MONTHS[:1], (MONTHS[:1], MONTHS[1:2]), units="m"),
        cf("total_precipitation", 0.1, START + np.arange(3) * 7 * DAY, units="m"),
        cf("surface_pressure", 1e5, MONTHS[:1], units="Pa", GRIB_stepType="avgua"),
        cf("t2m", 290, np.add.outer(MONTHS, np.arange(24) * HOUR).ravel(), units="K"),
        cf(
            "t2m",
            290,
            DAYS,
            units="K",
            cell_methods="time: mean within years time: mean over years",
        ),
    ],
)
def test_values_that_are_not_daily_or_finer_never_become_a_days(data, read):
    with pytest.raises(InputError, match="daily or finer"):
        read(data)


def test_impossible_values_are_nan_and_rain_is_never_negative(read):
    with pytest.warns(UserWarning, match="4 impossible values"):
        data = read(cf("total_precipitation", [-1e-5, -9999, 0.002], DAYS, units="m"))
    np.testing.assert_allclose(data.total_precipitation[:, 0, 0], [0, np.nan, 0.002])
    with pytest.raises(InputError, match="has no unit"):
        read(cf("mean_2m_air_temperature", 20, DAYS))


@pytest.mark.parametrize("bounds", [(1, 2, 3), "6,50,7,51", 5, (6, 51, 7, 50), (np.nan, 0, 1, 1)])
def test_bad_bounds_are_named(bounds, read):
    cause = "takes a list" if isinstance(bounds, str) else "west, south, east and north"
    with pytest.raises(InputError, match=cause):
        read(cf("total_precipitation", 0, DAYS), bounds=bounds)
