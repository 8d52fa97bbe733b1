"""Invented radar scenes and class maps."""

import numpy as np
import rasterio
from scipy import ndimage

from gffzarr.grid import Grid

UTM = Grid("EPSG:32631", 500_000, 5_000_000, 10, 10, 448, 448)


def write_tif(path, values, grid=UTM, names=None, **profile):
    """`values` are [band, y, x], from the grid's corner."""
    count, height, width = values.shape
    profile |= {"crs": grid.crs, "transform": rasterio.Affine(*grid.transform)}
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=values.dtype, **profile
    ) as f:
        f.write(values)
        if names:
            f.descriptions = names
    return path


def vrt_band(*parts, name=""):
    """Each part is a file, its band, the window of it to take, and the column to put that at."""
    sources = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="1">{file}</SourceFilename>'
        f"<SourceBand>{band}</SourceBand>"
        f'<SrcRect xOff="{w.col}" yOff="{w.row}" xSize="{w.width}" ySize="{w.height}"/>'
        f'<DstRect xOff="{col}" yOff="0" xSize="{w.width}" ySize="{w.height}"/></SimpleSource>'
        for file, band, w, col in parts
    )
    description = f"<Description>{name}</Description>"
    return f'<VRTRasterBand dataType="Float32">{description}{sources}</VRTRasterBand>'


def write_vrt(path, bands, grid=UTM):
    path.write_text(
        f'<VRTDataset rasterXSize="{grid.width}" rasterYSize="{grid.height}"><SRS>{grid.crs}</SRS>'
        f"<GeoTransform>{grid.west}, {grid.x_step}, 0, {grid.north}, 0, {-grid.y_step}"
        f"</GeoTransform>{''.join(bands)}</VRTDataset>"
    )
    return path


def radar(water, seed=0):
    """Linear VV and VH with four-look speckle."""
    decibels = np.where(water, [[[-21]], [[-28]]], [[[-9]], [[-16]]])
    speckle = np.random.default_rng(seed).gamma(4, 0.25, decibels.shape)
    return (10 ** (decibels / 10) * speckle).astype("f4")


def speckled(shape, seed=0, grain=1.5):
    """Patches of the three classes at many sizes, with noise and unmapped holes."""
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=(4, *shape)), (0, grain, grain))
    classes = np.where(rng.random(shape) < 0.1, rng.integers(0, 3, shape), fields[:3].argmax(0))
    return np.where(fields[3] > 1.3 * fields[3].std(), 255, classes).astype("u1")


class Field:
    """A source that cuts windows from an array, [band, y, x], and keeps a list of them."""

    def __init__(self, values):
        self.values, self.asked = values, []

    def __call__(self, grid, windows):
        for window in windows:
            self.asked.append(window)
            yield self.values[:, *window.slices]
