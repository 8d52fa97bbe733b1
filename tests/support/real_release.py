"""A small release in the published zips, whose radar and labels are real chips.

The chips are Sen1Floods11's and Cloud to Street's. Their radar was taken during the flood, and all
of their water is labelled as flood, so a score on them measures water mapping and is no forecast.
Dates and every other layer are invented, without a look at the labels.
"""

import re
import zipfile
from dataclasses import dataclass, replace
from datetime import timedelta
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from rasterio.vrt import WarpedVRT

from gffzarr.demo import sites, terrain
from gffzarr.demo.release_writer import write_roi
from gffzarr.demo.world import DEFAULT_DAYS, FIRST_REAL_NUMBER
from gffzarr.grid import LONLAT, Grid, Window
from tests.support.releases import edit_raster

RECORD = 14184289
# Fold 0 tests on the first partition and validates on the second.
PARTITIONS = [
    ["s1/Spain_7370579"],
    ["chips/Bolivia_312675"],
    ["chips/India_900498", "chips/awc00"],
    ["chips/Mekong_333434", "chips/Sri-Lanka_534068"],
    ["chips/Ghana_53713", "chips/Paraguay_34417", "chips/jja10"],
]
# This chip is labelled for a second date too, on a grid half a pixel from its radar file's.
TWO_DATES = "chips/India_900498"
# The chips that extras.zip repeats as ROIs of its own, one in each of the first three partitions.
EXTRAS = ["chips/Mekong_333434", "chips/India_900498", "s1/Spain_7370579"]
ENSEMBLE = "extras/vit-snunet-extra"
# The published names of these folders are unknown. Each has every pixel in one class.
OTHER_MODELS = {"extras/snunet": 0, "extras/vit": 1}
# The first pattern that a file in rois/ matches names its zip.
ZIPS = {
    "s1": r"-s1\.tif$",
    "dem": r"-dem-\w+\.tif$",
    "hand": r"-hand\.tif$",
    "era5": r"-era5(-land)?\.nc$",
    "glofas": r"\.nc$",
    "hydroatlas": r"-hydroatlas\.tif$",
    "worldcover": r"-worldcover\.tif$",
    "base": "",
}
CROPLAND = 40


@dataclass(frozen=True)
class RealRelease:
    """`zips` holds the bytes by name. `benchmark` and `extras` give each ROI's listed partition.

    `off_grid` is the ROI whose radar file lies on its sibling's grid.
    """

    zips: dict
    benchmark: dict
    extras: dict
    off_grid: str


class _DayLater(sites.InventedSite):
    """The same site and radar date, with the flood mapped a day later."""

    @property
    def post(self):
        return sites.InventedSite(**vars(self)).post + timedelta(days=1)

    @property
    def pre(self):
        return sites.InventedSite(**vars(self)).pre


def publish(shared, site):
    """Serve the release from the Zenodo imitation as zenodo:14184289, and return its `RealRelease`.

        with web_site() as site:
            release = publish(Path("../shared"), site)
            os.environ["GFFZARR_ZENODO_URL"] = site.url
            # gffzarr ingest zenodo:14184289 STORE

    Downloads are kept in the user's cache, so set XDG_CACHE_HOME to a new folder too. Two builds
    differ in their GeoPackages' timestamps: to compare runs, serve them all the same `zips`, with
    `site.publish_record(RECORD, release.zips)`.
    """
    release = build(shared)
    site.publish_record(RECORD, release.zips)
    return release


def build(shared):
    """The `RealRelease` made of the chips in `shared`/real."""
    real, benchmark, extras = Path(shared, "real"), {}, {}
    with TemporaryDirectory() as temporary:
        root = Path(temporary)
        for folder in ("rois", "partitions", ENSEMBLE, *OTHER_MODELS):
            (root / folder).mkdir(parents=True)
        for partition, names in enumerate(PARTITIONS):
            for name in names:
                site, radar, labels = _read_chip(real, name, len(benchmark))
                if name == TWO_DATES:
                    # First, so that the sibling's radar file replaces this one's.
                    grid = replace(site.grid, west=site.grid.west + site.grid.x_step / 2)
                    later = _DayLater(**vars(site) | {"grid": grid})
                    off_grid = _write(root / "rois", later, radar, labels)
                    benchmark[off_grid] = partition
                benchmark[_write(root / "rois", site, radar, labels)] = partition
        for partition, name in enumerate(EXTRAS):
            extras[_write(root / ENSEMBLE, *_read_chip(real, name, 100 + partition))] = partition
        for path in (root / ENSEMBLE).glob("*-era5*.nc"):
            path.unlink()
        for folder, rois in (("rois", benchmark), (ENSEMBLE, extras)):
            for roi in rois:
                _add_other_models(root, folder, roi)
        for roi, partition in (benchmark | extras).items():
            with (root / f"partitions/floodmap_partition_{partition}.txt").open("a") as file:
                print(f"{roi}-meta.json", file=file)
        return RealRelease(_zip_up(root), benchmark, extras, off_grid)


def _read_chip(real, name, number):
    """A site, linear radar and labels. UTM chips go to Mercator, as Kuro Siwo's ROIs are."""
    if (real / f"{name}_S1Hand.tif").exists():
        with rasterio.open(real / f"{name}_S1Hand.tif") as file:
            decibels = file.read()
        with rasterio.open(real / f"{name}_LabelHand.tif") as file:
            water, crs, transform = file.read(1), LONLAT, file.transform
    else:
        bands = []
        for suffix in ("_vv", "_vh", ""):
            with (
                rasterio.open(real / f"{name}{suffix}.tif") as file,
                WarpedVRT(file, crs=sites.MERCATOR) as warped,
            ):
                bands.append(warped.read(1, masked=True, out_dtype="float32").filled(np.nan))
                crs, transform = sites.MERCATOR, warped.transform
        decibels, water = np.stack(bands[:2]), bands[2]
    grid = Grid(crs, transform.c, transform.f, transform.a, -transform.e, *water.shape)
    lon, lat = map(float, sites.to_lonlat(crs, *grid.xy(grid.height / 2, grid.width / 2)))
    continent = sites.nearest_continent(lon, lat)
    site = sites.InventedSite(
        FIRST_REAL_NUMBER + number, 0, grid, lon, lat, continent, sites.NORTH, False, 0.5, 0.0
    )
    return site, 10 ** (decibels / 10), np.select([water == 0, water == 1], [0, 2], 255)


def _write(folder, site, radar, labels):
    def layers(tile):
        return terrain.invent_tile(site, tile) | {
            "s1": radar[:, *tile.slices],
            "floodmap": labels[tile.slices],
            "worldcover": np.full((tile.height, tile.width), CROPLAND),
        }

    return write_roi(folder, site, list(Window(0, 0, 448, 448).blocks()), layers, DEFAULT_DAYS)


def _add_other_models(root, folder, roi):
    """The ROI's meta file, tile list and labels again, under the same names."""
    for other, label in OTHER_MODELS.items():
        for pattern in (f"{roi}-meta.json", f"{roi}-*.gpkg", f"{roi}.tif"):
            (path,) = (root / folder).glob(pattern)
            (root / other / path.name).write_bytes(path.read_bytes())
        edit_raster(root / other / f"{roi}.tif", lambda v, _, label=label: np.full_like(v, label))


def _zip_up(root):
    buffers = {name: BytesIO() for name in (*ZIPS, "extras")}
    for path in sorted(path for path in root.rglob("*") if path.is_file()):
        name = path.relative_to(root).as_posix()
        matching = (stem for stem, pattern in ZIPS.items() if re.search(pattern, name))
        stem = "extras" if name.startswith("extras/") else next(matching)
        with zipfile.ZipFile(buffers[stem], "a", zipfile.ZIP_DEFLATED) as archive:
            archive.write(path, f"worldcover/{path.name}" if stem == "worldcover" else name)
    return {f"{stem}.zip": buffer.getvalue() for stem, buffer in buffers.items()}
