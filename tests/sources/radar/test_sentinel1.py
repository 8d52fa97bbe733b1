import hashlib
import json
import sys
from datetime import date, datetime, timedelta

import numpy as np
import pytest
import shapely
from numpy.lib.stride_tricks import sliding_window_view

import gffzarr
from gffzarr.build import Recipe, build
from gffzarr.build.radar import choose_radar
from gffzarr.build.tiling import grid_over
from gffzarr.errors import GffError, InputError, Unreachable
from gffzarr.grid import Window
from gffzarr.io import USER_AGENT
from gffzarr.sources.radar import planetary, sentinel1, speckle
from gffzarr.sources.radar.harmonise import Swath
from tests.support import providers
from tests.support.providers import provider_site, swath

BOUNDS = 19.31, 47.21, 19.33, 47.23
AREA = shapely.box(19, 47, 19.6, 47.4)


def listed(site, *passes):
    for when, direction, across_km, *roles in passes:
        footprint = swath(AREA.bounds, direction, across_km, (-90, 90))
        site.list_item(when, datetime.fromisoformat(f"2022-{when}"), direction, footprint, *roles)
    return sentinel1.Sentinel1Settings(**site.sources()["s1"])


def days(passes):
    return [f"{one.time:%m-%d}" for one in passes]


def test_passes_share_a_direction_and_a_footprint_and_inputs_precede_the_onset(site):
    settings = listed(
        site,
        ("05-01T16:30", "ascending", 0),
        ("07-12T16:30", "ascending", 0),
        ("07-24T16:30", "ascending", 0),
        ("08-01T05:00", "descending", 0),
        ("08-05T16:30", "ascending", 125),
        ("08-07T16:30", "ascending", 0, ("hh", "hv")),
        ("08-10T00:01", "descending", 0),
        ("08-17T16:30", "ascending", 0),
        ("08-22T16:30", "ascending", -125),
        ("08-29T23:59", "ascending", 10),
    )
    onset, end = date(2022, 8, 10), date(2022, 8, 29)
    event = sentinel1.event_passes(AREA, onset, end, settings)
    assert (days(event.before), days(event.during)) == (["07-12", "07-24"], ["08-17", "08-29"])
    assert event.footprint.area == pytest.approx(AREA.area)
    assert days([sentinel1.input_pass(AREA, onset, settings)]) == ["08-01"]
    assert sentinel1.event_passes(AREA, onset, onset, settings) is None
    with pytest.raises(InputError, match="No Sentinel-1 pass"):
        sentinel1.input_pass(AREA, date(2022, 7, 10), settings)
    site.faults["api/stac/v1/search"] = [None, 404]
    with pytest.raises(GffError, match="HTTP 404"):
        sentinel1.event_passes(AREA, onset, end, settings)


def test_a_gap_or_a_stall_of_the_catalog_gives_the_pass_before_it(site):
    settings, footprint = listed(site), swath(AREA.bounds, "ascending", 0, (-90, 90))
    for missed in (datetime.fromisoformat(providers.CATALOG_GAP), datetime.now() - timedelta(9)):
        for time in (missed - timedelta(12), missed):
            site.list_item(f"{time:%Y%m%d}", time.replace(microsecond=0), "ascending", footprint)
        found = sentinel1.input_pass(AREA, missed.date() + timedelta(2), settings)
        assert found.time.date() == missed.date() - timedelta(12)


@pytest.mark.parametrize("path", ["api/stac/v1/search", "api/sas/v1/token/sentinel-1-rtc"])
def test_a_search_and_a_token_outlast_stalls_and_503s_but_not_an_outage(path, site, policy):
    settings = listed(site, ("08-05T16:30", "ascending", 0))

    def signed():
        found = sentinel1.input_pass(AREA, date(2022, 8, 10), settings)
        return planetary.Signer(settings.address)(found.scenes[0].files["vv"], renew=True)

    policy.stall, site.faults[path] = 0.2, [("stall", 5), *[503] * 7, ("cut", 9)]
    assert providers.SECRET in signed() and not site.faults[path]
    policy.patience, site.faults[path] = 0.1, [503] * 999
    with pytest.raises(Unreachable, match="503"):
        signed()
    assert site.agents == {USER_AGENT}


@pytest.mark.parametrize("direction, west_is_near", [("ascending", True), ("descending", False)])
def test_incidence_grows_to_the_right_of_the_track(direction, west_is_near):
    geometry = Swath.of(swath(AREA.bounds, direction, 0, (-85, 85)), direction)
    west, middle, east = geometry.incidence_degrees(np.array([17.6, 19.3, 21]), np.full(3, 47.2))
    expected = [30.4, 38.5, 46] if west_is_near else [46, 38.5, 30.4]
    assert [west, middle, east] == pytest.approx(expected, abs=0.3)
    assert Swath.of(AREA, direction) is None


@pytest.mark.parametrize("levels", [[0.005, 0.1, 3], [0.1] * 50 + [0, 3]])
@pytest.mark.parametrize("cols", [3, 5])
def test_the_filter_equals_its_definition(levels, cols):
    rng, shape = np.random.default_rng(0), (26, 20 + 2 * cols)
    image = (rng.gamma(4.4, 1 / 4.4, shape) * rng.choice(levels, shape)).astype("f4")
    image[5:7, 5:12] = np.nan

    def shrunk(values, pixel, noise):
        signal = max(values.var() - values.mean() ** 2 * noise, 0) / (1 + noise)
        return values.mean() + signal / (values.var() or 1) * (pixel - values.mean())

    expected = np.full((20, 20), np.nan)
    for place in np.ndindex(20, 20):
        window = sliding_window_view(image.astype("f8"), (7, 2 * cols + 1))[place]
        if not np.isnan(pixel := window[3, cols]):
            middle = window[2:5, cols - 1 : cols + 2]
            prior = shrunk(middle[~np.isnan(middle)], pixel, 1)
            kept = window[(window >= 0.084 * prior) & (window <= 3.941 * prior)]
            expected[place] = shrunk(kept, pixel, 0.8191**2) if kept.size else pixel
    np.testing.assert_allclose(speckle.lee_sigma(image, cols), expected, rtol=1e-4)


def test_harmonised_radar_is_smooth_sigma0_and_raw_radar_is_named(site, tmp_path):
    site.publish_pass("2022-08-05T16:30", BOUNDS, reach=0, across_km=100, margin=0.005)
    recipe = {"bbox": BOUNDS, "date": "2022-08-17", "layers": ["s1"], "cache": tmp_path / "cache"}
    radar = {}
    for harmonise in (True, False):
        sources = {"s1": site.sources()["s1"] | {"harmonise": harmonise}}
        roi = build(recipe | {"id": str(harmonise), "sources": sources}, tmp_path / "store").roi
        radar[roi.backscatter] = gffzarr.open(tmp_path / "store").cube(roi.id)["fine"].s1.values
    ours, raw = radar["sigma0_lee_sigma"], radar["gamma0_rtc"]
    gamma0 = providers.LAND_VV * np.array([1, providers.VH_SHARE])
    np.testing.assert_allclose(raw.mean(axis=(1, 2)), gamma0, rtol=0.02)
    np.testing.assert_allclose(ours.mean(axis=(1, 2)), gamma0 * np.cos(np.radians(32)), rtol=0.02)
    assert ours[0].std() / ours[0].mean() < 0.11 < 0.25 < raw[0].std() / raw[0].mean()


def test_a_pixel_does_not_depend_on_the_window_that_it_is_read_in(recipe):
    loaded = Recipe.load(recipe)
    source, grid = choose_radar(loaded).source(), grid_over(loaded.geometry)
    parts = [Window(10, 20, 100, 50), Window(200, 201, 77, 130)]
    whole, *pieces = source(grid, [grid.extent, *parts])
    for part, piece in zip(parts, pieces, strict=True):
        np.testing.assert_allclose(piece, whole[:, *part.slices], rtol=1e-5)


# Stands in for SNAP: checks its graph and its product, and writes sigma0 over the region.
GPT = f"""#!{sys.executable}
import json, re, sys, xml.etree.ElementTree as tree
import numpy as np, rasterio, shapely
graph, *rest = sys.argv[1:]
given = dict(argument[2:].split("=", 1) for argument in rest if "=" in argument)
nodes = tree.parse(graph).findall("node")
assert set(re.findall(r"\\$\\{{(\\w+)", open(graph).read())) == set(given)
assert [n.find("sources")[0].get("refid") for n in nodes[1:]] == [n.get("id") for n in nodes[:-1]]
assert open(given["source"], "rb").read() == b"PK" * 5000
steps = [node.findtext("operator") for node in nodes]
print(json.dumps(steps), file=open(sys.argv[0] + ".log", "a"))
if "ThermalNoiseRemoval" in steps:
    sys.exit("Error: [NodeId: thermal] The product has no noise vectors")
place = rasterio.transform.from_bounds(*shapely.from_wkt(given["region"]).bounds, 100, 100)
target = rest[rest.index("-t") + 1]
with rasterio.open(target, "w", "GTiff", 100, 100, 2, 4326, place, "float32") as f:
    f.write(np.ones((2, 100, 100), "f4") * [[[0.1]], [[0.02]]] * (np.arange(100) < 50))
"""


def test_the_papers_route_through_asf_and_snap(tmp_path, monkeypatch):
    import asf_search

    certificate, gpt = providers.self_signed(tmp_path / "key.pem"), tmp_path / "gpt"
    gpt.write_text(GPT)
    gpt.chmod(0o755)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("EARTHDATA_TOKEN", raising=False)
    with provider_site(tmp_path, certificate) as site:
        monkeypatch.setattr(
            asf_search.INTERNAL, "ERROR_REPORTING_ENDPOINT", f"{site.url[8:]}/report"
        )
        product, footprint = b"PK" * 5000, swath(BOUNDS, "ascending", 0, (-85, 85))
        md5, time = hashlib.md5(product).hexdigest(), datetime(2022, 8, 5, 16, 30)
        for number in range(250):
            site.list_granule(f"S1A_HH_{number}", time + timedelta(1), footprint, md5, "HH+HV")
        site.list_granule("S1A_GRD", time, footprint, md5)
        (tmp_path / "grd").mkdir()
        (tmp_path / "grd/S1A_GRD.zip").write_bytes(product)
        recipe = {
            "bbox": BOUNDS,
            "date": "2022-08-17",
            "layers": ["s1"],
            "cache": tmp_path / "cache",
        }
        recipe["sources"] = {"s1": {"provider": "asf", "url": site.url, "gpt": str(gpt)}}
        store, search = tmp_path / "store", "search/granules.umm_json"

        with pytest.raises(InputError, match="EARTHDATA_TOKEN"):
            build(recipe, store)
        monkeypatch.setenv("EARTHDATA_TOKEN", "expired")
        site.faults[search] = [400]
        with pytest.raises(GffError, match="HTTP 400"):
            build(recipe, store)
        with pytest.raises(GffError, match=r"ASF refused.*expired"):
            build(recipe, store)
        monkeypatch.setenv("EARTHDATA_TOKEN", providers.EARTHDATA_TOKEN)
        site.faults |= {search: [429, ("cut", 99)], "grd/S1A_GRD.zip": [None, ("cut", 4000), 429]}
        roi = build(recipe, store).roi
        build(recipe, store, replace=True)
    assert any(path == "grd/S1A_GRD.zip" and "=4000-" in str(span) for path, span in site.log)
    assert ("report", None) not in site.log and site.agents == {USER_AGENT}
    first, second = map(json.loads, (tmp_path / "gpt.log").read_text().splitlines())
    assert set(first) - set(second) == {"Remove-GRD-Border-Noise", "ThermalNoiseRemoval"}
    assert (roi.backscatter, roi.notes, roi.pre_date) == ("sigma0_lee_sigma", {}, time)
    radar = gffzarr.open(store).cube(roi.id)["fine"].s1.values
    np.testing.assert_allclose(radar[:, 0, [0, -1]], [[0.1, np.nan], [0.02, np.nan]], rtol=1e-6)
