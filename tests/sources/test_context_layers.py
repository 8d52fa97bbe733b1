"""The providers, through their real clients, against loopback servers with invented data."""

import logging
import os
import pickle
import subprocess
import sys
import time

import numpy as np
import pydantic
import pytest

from gffzarr.errors import DownloadError, InputError, Refused, Unreachable
from gffzarr.io import USER_AGENT
from gffzarr.schema import LAYERS
from gffzarr.sources.context_layers import SETTINGS, ContextSource
from gffzarr.sources.forcing import cds
from gffzarr.sources.forcing.variables import RULES
from tests.support import climate
from tests.support.climate import DAY, FIELDS, HOUR, KEY, SIGNATURE, truth

BOUNDS = (10.03, 45.02, 10.61, 45.48)
DAYS = np.arange("2020-02-28", "2020-03-02", dtype="M8[D]")
RAIN = ["total_precipitation"]
TODAY = np.datetime64("now", "D")


@pytest.fixture
def service(monkeypatch, tmp_path):
    monkeypatch.setenv("CDSAPI_KEY", KEY)
    monkeypatch.setenv("CDSAPI_RC", str(tmp_path / "absent"))
    monkeypatch.delenv("CDSAPI_URL", raising=False)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with climate.climate_service() as service:
        yield service
    assert service.agents <= {USER_AGENT}


@pytest.fixture
def source(service, tmp_path):
    def make(name, bounds=BOUNDS, days=DAYS, bands=None, **settings):
        settings = SETTINGS[name](**service.settings()[name] | settings)
        return ContextSource(name, settings, bounds, days, bands, tmp_path / "cache")

    return make


def check(name, context, days=slice(None), tolerance=2e-3):
    """Against the invented truth at the cell centres, as a share of each variable's swing."""
    for band, values in zip(context.bands, context.values, strict=True):
        variable, statistic = RULES[name][band]
        variable = "avg_dis" if variable == "dis24" else variable
        hours = {"sum": np.arange(1, 25), "day": np.array([24])}.get(statistic, np.arange(24))
        for day, field in zip(context.days[days], values[days], strict=True):
            hourly = truth(variable, day + hours * HOUR, context.grid.y, context.grid.x)
            expected = getattr(hourly, "mean" if statistic == "day" else statistic)(axis=0)
            swing = FIELDS[variable][3] * (24 if statistic == "sum" else 1)
            np.testing.assert_allclose(field, expected, 0, tolerance * swing, err_msg=band)


@pytest.mark.parametrize("name", RULES)
def test_every_band_is_right_across_a_months_end_and_comes_from_the_cache_after(
    name, source, service, monkeypatch
):
    made = pickle.loads(pickle.dumps(source(name)))
    assert made.describe() and not made.lacking_credentials() and not service.submitted
    context = made()
    assert context.bands == LAYERS[name].bands and list(context.days) == list(DAYS)
    assert context.grid.x[0] == pytest.approx(10.025 if name == "glofas" else 10.0)
    check(name, context)
    jobs = len(service.submitted)
    assert len(made.describe()) == jobs
    monkeypatch.delenv("CDSAPI_KEY")
    assert not made.lacking_credentials()
    np.testing.assert_array_equal(made().values, context.values)
    assert len(service.submitted) == jobs


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize(
    "bounds",
    [
        (-0.33, -0.27, 0.31, 0.22),
        (179.72, -16.9, 180.33, -16.5),
        (179.99, 60.0, 180.01, 60.1),
        (-180.0, 5.0, -179.7, 5.3),
        (179.7, 5.0, 180.0, 5.3),
        (-73.4, 49.8, -73.1, 50.2),
    ],
)
def test_areas_across_the_equator_and_both_meridians(name, bounds, source):
    context = source(name, bounds, DAYS[:1], LAYERS[name].bands[:1])()
    (top, bottom), (left, right) = context.grid.rowcol(
        np.array(bounds[::2]), np.array(bounds[::-2])
    )
    assert min(top, left) > 0.499 and -180 <= context.grid.west < 180
    assert bottom < context.grid.height - 0.499 and right < context.grid.width - 0.499
    check(name, context, tolerance=2e-3 if name == "era5" else 1e-4)


def test_a_busy_service_and_a_cut_reply_change_nothing_and_leak_nothing(
    source, service, caplog, tmp_path
):
    service.post_faults, service.queued_polls = [429, 503], 2
    service.download_faults = [429, ("cut", 1000)]
    with caplog.at_level(logging.DEBUG):
        made = source("era5", bands=RAIN)
        check("era5", made())
    assert service.starts("cache/job-1") == [0, 0, 1000]
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    told = f"{caplog.text} {made.attributes} {made.describe()} {kept}"
    assert "cache/job-1" in told and KEY not in told and SIGNATURE not in told
    assert "127.0.0.1" not in str(made.attributes)


def test_a_failed_download_is_an_error_and_a_rerun_takes_up_the_same_jobs(source, service, policy):
    service.download_faults, service.queued_polls, policy.patience = [500] * 999, 4, 0.1
    with pytest.raises(Unreachable, match="HTTP 500") as caught:
        source("era5", bands=RAIN)()
    assert SIGNATURE not in str(caught.value)
    service.faults.clear()
    del service.jobs["job-2"]
    check("era5", source("era5", bands=RAIN)())
    assert len(service.submitted) == 3


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ({"licensed": False}, DownloadError, "Accept the dataset's licence"),
        ({"job_errors": [f"MARS is down for {KEY}"]}, DownloadError, "MARS is down"),
        ({"post_faults": [429] * 999}, Unreachable, "429"),
    ],
)
def test_a_refusal_is_named_and_never_filled_from_a_forecast(
    fault, error, message, source, service, tmp_path, policy
):
    policy.patience = 0.1
    vars(service).update(fault)
    forecast = climate.write_forecast(tmp_path / "forecast.nc", BOUNDS, DAYS[0], 3)
    with pytest.raises(error, match=message) as caught:
        source("era5", bands=RAIN, forecast_files=forecast)()
    assert KEY not in str(caught.value) and "\n" not in str(caught.value)
    service.licensed, service.post_faults = True, []
    check("era5", source("era5", bands=RAIN)())


def test_credentials_are_named_when_lacking_and_go_to_no_server_that_only_a_recipe_names(
    source, monkeypatch, tmp_path
):
    mirror = source("era5", url="https://mirror.invalid/api")
    assert "is not sent to" in mirror.lacking_credentials()[0]
    monkeypatch.setenv("CDSAPI_URL", "https://mirror.invalid/api")
    assert mirror.lacking_credentials() == []
    monkeypatch.setenv("CDSAPI_KEY", "another-token")
    with pytest.raises(DownloadError, match="Check CDSAPI_KEY"):
        source("glofas")()
    monkeypatch.delenv("CDSAPI_KEY")
    assert "CDSAPI_KEY" in source("glofas").lacking_credentials()[0]
    assert source("era5", provider="arco").lacking_credentials() == []
    (tmp_path / "absent").write_text(f"url: {cds.CDS_URL}\nkey: {KEY}\n")
    assert source("glofas").lacking_credentials() == []


@pytest.mark.parametrize("name", ["era5", "era5_land"])
def test_forecast_files_continue_the_reanalysis_and_missing_days_are_named(
    name, source, service, tmp_path
):
    service.until = np.datetime64("2020-02-29T11")
    service.sea = lambda lat, lon: (lon < 10.15) & (lat > 45.25)
    with pytest.raises(InputError, match=r"surface_pressure.* on 2020-02-29 to 2020-03-01"):
        source(name)()
    short = climate.write_forecast(tmp_path / "short.nc", BOUNDS, "2020-02-27T12", 3)
    with pytest.raises(InputError, match=r"total_precipitation.* on 2020-03-01 "):
        source(name, forecast_files=short)()
    later = climate.write_forecast(tmp_path / "later.nc", BOUNDS, "2020-03-01", 2)
    made = source(name, forecast_files=[later, short])
    context = made()
    assert made.attributes["forecast_files"] == "later.nc, short.nc"
    sea = np.isnan(context.values)
    assert (sea == sea[0, 0]).all() and sea[0, 0].sum() == (6 if name == "era5_land" else 0)
    land = type(context)(
        context.values[..., 2:],
        context.grid.crop(context.grid.extent._replace(col=2, width=context.grid.width - 2)),
        context.bands,
        context.days,
    )
    check(name, land, slice(0, 1))
    check(name, land, slice(1, None), tolerance=0.1)
    rain = [band.startswith("total_precipitation") for band in land.bands].index(True)
    check(name, type(land)(land.values[[rain]], land.grid, (land.bands[rain],), land.days))


def test_a_reply_that_lacked_days_is_asked_for_again_when_it_is_old(source, service, tmp_path):
    service.until = np.datetime64("2020-02-29T11")
    made = source("era5", bands=RAIN)
    with pytest.raises(InputError):
        made()
    service.until += 5 * DAY
    for path in (tmp_path / "cache" / "cds").iterdir():
        os.utime(path, (0, 0))
    check("era5", made())


def test_recent_glofas_days_come_from_the_intermediate_product(source, service):
    days = TODAY - np.arange(50, 5, -1) * DAY
    service.consolidated_until = days[3]
    check("glofas", source("glofas", days=days, bands=["dis24"])())
    products = [request["product_type"] for _, request in service.submitted]
    assert products[0] == ["consolidated"] and products[-1] == ["intermediate"]


@pytest.mark.parametrize("first", ["2024-12-29", "2024-12-31"])
def test_the_day_that_consolidated_glofas_lacks_comes_from_the_intermediate(first, source, service):
    made = source("glofas", days=np.arange(first, "2025-01-03", dtype="M8[D]"), bands=["dis24"])
    assert "intermediate" in made.describe()[-1]
    check("glofas", made())
    stand_ins = [r for _, r in service.submitted if r["product_type"] == ["intermediate"]]
    assert [(r["month"], r["day"]) for r in stand_ins] == [(["12"], ["31"]), (["01"], ["01"])]


def test_glofas_that_is_refused_for_old_days_is_an_error(source, service):
    service.consolidated_until = DAYS[0] - 9 * DAY
    with pytest.raises(DownloadError, match="valid combination"):
        source("glofas")()


def test_arco_gives_the_same_cube_as_the_cds_and_a_hole_is_not_cached(source, service, policy):
    bounds, bands = (-0.33, -0.27, 0.31, 0.22), ["maximum_2m_air_temperature", *RAIN]
    url = service.publish_arco("2020-02-28", "2020-02-29", bounds, ["t2m", "tp"])
    arco = source("era5", bounds, DAYS[:1], bands, provider="arco", url=url)
    chunk = "arco/total_precipitation/30.0.0"
    service.faults[chunk] = [403]
    with pytest.raises(Refused, match=r"30\.0\.0 .*refused"):
        arco()
    for key in (chunk, "arco/.zmetadata"):
        service.faults[key], policy.patience = [503] * 999, 0.1
        with pytest.raises(Unreachable, match="503"):
            arco()
    service.faults, policy.patience = {}, 2
    service.faults[chunk] = [404]
    with pytest.raises(InputError, match="lacks total_precipitation on 2020-02-28"):
        arco()
    service.faults[chunk] = [429, ("cut", 100)]
    np.testing.assert_allclose(
        arco().values, source("era5", bounds, DAYS[:1], bands)().values, 1e-5
    )
    assert "read 0 " in arco.describe()[0]
    with pytest.raises(InputError, match="lacks total_precipitation on 2020-02-29"):
        source("era5", bounds, DAYS[:2], bands, provider="arco", url=url)()


def test_local_files_replace_the_provider_and_must_cover_the_area(source, service, tmp_path):
    stamps = DAYS[0] + np.arange(73) * HOUR
    lat, lon = np.arange(45, 46, 0.25), np.arange(10, 11, 0.25)
    climate.dataset(["tp"], stamps, lat, lon).to_netcdf(tmp_path / "rain.nc")
    settings = SETTINGS["era5"](files="*.nc").relative_to(tmp_path)
    made = ContextSource("era5", settings, BOUNDS, DAYS, RAIN, tmp_path)
    check("era5", made())
    assert made.attributes == {"source": "local files", "source_files": "rain.nc"}
    with pytest.raises(InputError, match=r"only part of the area.*east 10\.9"):
        source("era5", (10, 45, 10.9, 45.5), bands=RAIN, files=settings.files)()
    with pytest.raises(InputError, match=r"lacks mean_2m_air_temperature, .* on 2020-02-28 to"):
        source("era5", files=settings.files)()
    assert not service.submitted


def test_basins_are_downloaded_once_and_resumed(source, service, policy):
    service.publish_basins((9, 44, 12, 46))
    service.faults["files/20082137"], policy.patience = [("cut", 500), *[503] * 999], 0.1
    with pytest.raises(Unreachable):
        source("hydroatlas")()
    service.faults.clear()
    context = source("hydroatlas")()
    assert service.starts("files/20082137")[-1] == 500
    assert context.bands == LAYERS["hydroatlas"].bands and np.isfinite(context.values).all()
    service.files.clear()
    assert np.isnan(source("hydroatlas", (-30, 0, -29.5, 0.5))().values).all()


@pytest.mark.parametrize(
    "settings",
    [{"file": "a.nc"}, {"provider": "arco"}, {"url": "https://me:secret@host.invalid/api"}],
)
def test_settings_are_strict(settings):
    with pytest.raises(pydantic.ValidationError) as caught:
        SETTINGS["era5_land"](**settings)
    assert "secret" not in str(caught.value)


def test_importing_the_providers_adds_no_log_filter():
    code = (
        "import logging, gffzarr.sources.context_layers, gffzarr.sources.radar.sentinel1\n"
        "assert not logging.getLogger('urllib3.connectionpool').filters"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_limits_and_absent_files_are_refused_before_any_request(source):
    with pytest.raises(InputError, match="limit is 200"):
        source("era5", (0, 0, 20, 20))
    with pytest.raises(InputError, match="1 to 366 days"):
        source("era5", days=DAYS[0] + np.arange(367))
    with pytest.raises(InputError, match="No data file"):
        source("era5", forecast_files="absent.grib")


def test_era5_and_era5_land_in_one_folder_are_not_mixed(tmp_path):
    stamps = DAYS[0] + np.arange(73) * HOUR
    for name, step in (("era5", 0.25), ("era5-land", 0.1)):
        lat, lon = np.arange(45, 46, step), np.arange(10, 11, step)
        climate.dataset(["tp"], stamps, lat, lon).to_netcdf(tmp_path / f"{name}.nc")
    with pytest.raises(InputError, match=r"total_precipitation at both 0.1° and 0.25°"):
        ContextSource("era5", SETTINGS["era5"](files=tmp_path), BOUNDS, DAYS, RAIN, tmp_path)()


def test_a_cdsapirc_in_utf_16_is_named(source, tmp_path):
    (tmp_path / "absent").write_text(f"key: {KEY}\n", "utf-16")
    [lack] = source("era5").lacking_credentials()
    assert "Save it as UTF-8" in lack
