"""`map.html` in a headless browser."""

import base64
import shutil
from io import BytesIO

import numpy as np
import pytest
import rasterio
from PIL import Image


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no Chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


def test_the_page_works_alone_and_offline(browser, days, names, tmp_path):
    out, result = days
    page, troubles = browser.new_page(offline=True), []
    address = shutil.copy(out / "map.html", tmp_path / "moved.html").as_uri()
    page.on("pageerror", troubles.append)
    page.on("console", troubles.append)
    page.on("request", lambda one: one.url.startswith(("data:", address)) or troubles.append(one))
    page.goto(address)
    image = page.locator("#map img")
    assert page.locator("#districts td:first-child").all_inner_texts() == names
    assert all(note in page.inner_text("aside") for note in result.notes() + result.weather_notes())

    page.select_option("#view", label="Flood outlined")
    page.press("#day", "End")
    last = result.days[-1]
    assert page.inner_text("#date") == last["date"] and "Flood" in page.inner_text("#legend")
    assert page.inner_text("#districts tr:last-child td:nth-child(4)") == (
        f"{round(last['expected_flood_km2'], 1):g}"
    )
    shown = Image.open(BytesIO(base64.b64decode(image.get_attribute("src").partition(",")[2])))
    with rasterio.open(out / last["classes"]) as file:
        colours = np.array([file.colormap(1)[value] for value in range(3)])
        np.testing.assert_array_equal(shown.convert("RGBA"), colours[file.read(1)])

    box = image.bounding_box()
    assert box["width"] / box["height"] == pytest.approx(np.cos(np.radians(15.25)), abs=0.01)
    page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 0.5 * box["height"])
    page.wait_for_selector(".leaflet-tooltip")
    page.evaluate("outlines[1].openTooltip()")
    assert names[1] in page.locator(".leaflet-tooltip").all_inner_texts()
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 0.5 * box["height"], steps=5)
    assert image.bounding_box()["x"] < box["x"] - 0.1 * box["width"]
    page.mouse.up()
    page.click(".leaflet-control-zoom-in")
    while image.bounding_box()["width"] < 1.9 * box["width"]:
        page.wait_for_timeout(50)
    assert page.title() == result.title and not troubles
