"""GRIB as its producers write it. Values are invented, unless a test says that they are real."""

import eccodes
import numpy as np
import pytest

import gffzarr
from gffzarr.errors import InputError
from tests.support.grib import LAT, LON, message
from tests.support.web import zipped

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")

# Millimetres in each hour of three days, which hold 24, 48 and 12.
RAIN = np.concatenate([np.repeat([2, 1, 0.5, 0.5], 6) * scale for scale in (1, 2, 0.5)])
SIXES = range(6, 73, 6)


def bucket(end):
    return (end - 1) // 6 * 6, end


def rain(spans, scale=1, **keys):
    return [
        message(RAIN[a:b].sum() * scale, **keys, paramId=228228, stepRange=f"{a}-{b}")
        for a, b in spans
    ]


def noaa(number, step_type, category=1, **keys):
    """The keys of a parameter as NCEP encodes it."""
    period = {} if step_type == "instant" else {"productDefinitionTemplateNumber": 8}
    parameter = {"parameterCategory": category, "parameterNumber": number, "stepType": step_type}
    return {"centre": "kwbc", "tablesVersion": 2, **period, **parameter, **keys}


@pytest.fixture
def read(tmp_path):
    def read(messages, layer="era5", **options):
        (tmp_path / "a.grib").write_bytes(b"".join(messages))
        return gffzarr.read_forcing(tmp_path / "a.grib", layer, **options)

    return read


def millimetres(data):
    return (data.total_precipitation.values[:, 0, 0].astype(float) * 1000).round(2).tolist()


@pytest.mark.parametrize(
    "spans",
    [
        [(0, end) for end in SIXES],
        [(0, 24), (0, 48), (0, 72)],
        [(0, 24), (24, 48), (48, 72)],
        [bucket(end) for end in range(1, 73)],
        [bucket(end) for end in range(3, 73, 3)],
        [span for end in SIXES for span in (bucket(end), (0, end))],
        [(end - 1, end) for end in range(72, 0, -1)],
        [(0, 12), (0, 18), (18, 24), (0, 36), (0, 24), (36, 48), (48, 72)],
    ],
)
def test_rain_is_right_whichever_intervals_hold_it(spans, read):
    assert millimetres(read(rain(spans))) == [24, 48, 12]


@pytest.mark.parametrize("spans", [[(18, 24), (42, 48)], [(6, 30), (30, 54)], [(0, 72)]])
def test_intervals_that_do_not_fill_a_day_give_none(spans, read):
    with pytest.raises(InputError, match="no whole day"):
        read(rain(spans))


def test_what_a_message_declares_outranks_the_setting(read):
    assert millimetres(read(rain(map(bucket, SIXES)), accumulation="since_start")) == [24, 48, 12]


def test_a_day_comes_from_the_newest_run_or_from_several_end_to_end(read):
    older, newer = rain([(0, 24), (0, 48)]), rain([(0, 24)], 3, run="2026-07-10T00")
    assert millimetres(read(newer + older)) == [24, 72]
    starts = [f"2026-07-09T{hour:02}" for hour in (0, 6, 12, 18)]
    assert millimetres(read([m for run in starts for m in rain([(0, 6)], run=run)])) == [48]


def test_a_total_that_dips_gives_no_negative_rain(read):
    totals = {24: 48, 48: 44, 72: 50}
    messages = [message(mm, paramId=228228, stepRange=f"0-{end}") for end, mm in totals.items()]
    assert millimetres(read(messages)) == [48, 0, 6]


def test_mean_rates_become_totals_unless_the_file_has_totals(read):
    spans = [bucket(end) for end in range(3, 73, 3)]
    rates = [
        message(RAIN[a:b].mean() / 3600, **noaa(7, "avg"), stepRange=f"{a}-{b}") for a, b in spans
    ]
    instants = [message(1, **noaa(7, "instant"), step=end) for end in SIXES]
    assert millimetres(read(rates + instants)) == [24, 48, 12]
    assert millimetres(read(rates + rain(spans, 2))) == [48, 96, 24]


def test_steps_in_minutes_and_days(read):
    quarters = [
        message(0.25, paramId=228228, stepUnits="m", startStep=start, endStep=start + 15)
        for start in range(0, 1440, 15)
    ]
    assert millimetres(read(quarters)) == [24]
    days = message(7, paramId=228228, indicatorOfUnitForTimeRange=2, lengthOfTimeRange=1)
    assert millimetres(read([days])) == [7]


def test_a_runs_first_day_counts_without_step_0_and_declared_extremes_are_used(read):
    at_2_m = {"typeOfFirstFixedSurface": 103, "level": 2}
    instants = [
        message(280 + end, **noaa(0, "instant", 0, **at_2_m), step=end) for end in SIXES[:4]
    ]
    assert read(instants).isel(latitude=0, longitude=0, time=0).to_array().values.tolist() == [
        295,
        286,
        304,
    ]
    highs = [
        message(290 + end, **noaa(4, "max", 0, **at_2_m), stepRange=f"{end - 6}-{end}")
        for end in SIXES[:4]
    ]
    assert (read(instants + highs).maximum_2m_air_temperature == 314).all()


def test_era5_land_runs_from_midnight_in_edition_1(read):
    grid = {"lat": LAT / 2.5, "lon": LON / 2.5, "edition": 1, "paramId": 228, "marsClass": "l5"}
    for steps in ({"stepType": "accum", "stepRange": "23-24"}, {"step": 24}):
        data = read([message(0.024, **grid, **steps)], "era5_land")
        assert str(data.time.values[0])[:10] == "2026-07-09"
        np.testing.assert_allclose(data.total_precipitation_sum, 0.024, 1e-4)


@pytest.mark.parametrize("northward", [0, 1])
@pytest.mark.parametrize("westward", [0, 1])
@pytest.mark.parametrize("by_column", [0, 1])
@pytest.mark.parametrize("alternating", [0, 1])
def test_every_scanning_order_gives_one_map(northward, westward, by_column, alternating, read):
    lat, lon = LAT[::-1] if northward else LAT, LON[::-1] if westward else LON
    lines = np.add.outer(10 * lat, lon)
    lines = lines.T.copy() if by_column else lines
    if alternating:
        lines[1::2] = lines[1::2, ::-1]
    mode = 128 * westward + 64 * northward + 32 * by_column + 16 * alternating
    keys = {"paramId": 228228, "stepRange": "0-24", "scanningMode": mode}
    [values] = read([message(lines.ravel(), lat=lat, lon=lon, **keys)]).total_precipitation
    np.testing.assert_allclose(values * 1000, np.add.outer(10 * LAT, LON), 1e-6)


def test_both_winds_in_one_message(read):
    messages = []
    for step in (0, 6, 12, 18):
        keys = {"typeOfFirstFixedSurface": 103, "level": 10, "step": step}
        u, v = (message(number, **noaa(number, "instant", 2, **keys)) for number in (2, 3))
        handle = eccodes.codes_new_from_message(v)
        both = u[:-4] + v[eccodes.codes_get(handle, "offsetSection4") :]
        eccodes.codes_release(handle)
        messages.append(both[:8] + len(both).to_bytes(8) + both[16:])
    assert read(messages).to_array()[:, 0, 0, 0].values.tolist() == [2, 3]


def test_soil_layers_are_told_apart(read):
    soil = {"tablesVersion": 32, "paramId": 260199, "typeOfLevel": "soilLayer"}
    messages = [
        message(layer / 10, **soil, topLevel=layer - 1, bottomLevel=layer, step=step)
        for layer in (1, 2)
        for step in (0, 6, 12, 18)
    ]
    data = read(messages, "era5_land")
    np.testing.assert_allclose(data.volumetric_soil_water_layer_1, 0.1, 1e-5)
    np.testing.assert_allclose(data.volumetric_soil_water_layer_2, 0.2, 1e-5)


def test_one_member_of_an_ensemble_is_read_and_several_are_refused(read):
    ensemble = [
        message(
            10 + n, productDefinitionTemplateNumber=11, paramId=228228, number=n, stepRange="0-24"
        )
        for n in range(3)
    ]
    assert [millimetres(read(ensemble, member=n)) for n in range(3)] == [[10], [11], [12]]
    assert millimetres(read(ensemble[2:])) == [12]
    with pytest.raises(InputError, match="members 0, 1, 2 of an ensemble"):
        read(ensemble)
    with pytest.raises(InputError, match="no member 7"):
        read(ensemble, member=7)


def test_monthly_means_never_become_a_day(read):
    hours = [f"2026-07-01T{hour:02}" for hour in range(24)]
    with pytest.raises(InputError, match="monthly mean"):
        read([message(290, run, edition=1, paramId=167, marsStream="mnth") for run in hours])
    with pytest.raises(InputError, match="no whole day"):
        read([message(290, paramId=228004, stepRange="0-744")])


def test_files_with_noaas_names_are_found_in_a_folder_and_a_zip(tmp_path):
    files = {f"gfs.t00z.pgrb2.0p25.f{end:03}": rain([(0, end)])[0] for end in (24, 48, 72)}
    files |= {"gfs.t00z.pgrb2.0p25.f024.idx": b"1:0:d=2026070900:APCP", "README": b"GRIB files"}
    (tmp_path / "run").mkdir()
    for name, data in files.items():
        (tmp_path / "run" / name).write_bytes(data)
    (tmp_path / "run.zip").write_bytes(zipped(files))
    for name in ("run", "run.zip", "run/gfs*"):
        assert millimetres(gffzarr.read_forcing(tmp_path / name, "era5")) == [24, 48, 12]


def test_eccodes_prints_nothing_on_real_glofas(shared, capfd):
    [path] = (shared / "real" / "glofas").glob("*.grib")
    gffzarr.read_forcing(path, "glofas", days=["2024-01-02"])
    assert capfd.readouterr() == ("", "")
