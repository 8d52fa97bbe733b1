"""A small picture of an ROI's labels, for catalog browsers."""

import io

import numpy as np
from PIL import Image, ImageColor

from gffzarr.grid import extent_of, thinned
from gffzarr.schema import LABEL_COLOURS, UNLABELLED
from gffzarr.store.reader import CubeReader

SIDE = 256


def thumbnail(cube: CubeReader) -> bytes:
    """A PNG that is clear outside the tiles."""
    blocks = cube.stored_blocks("floodmap")
    extent = extent_of(np.array([block[:2] for block in blocks] or [(0, 0)]))
    pieces = ((window, values[0]) for window, values in cube.stream_blocks("floodmap"))
    image = Image.fromarray(thinned(cube.roi.grid, extent, pieces, np.uint8(UNLABELLED), SIDE)[0])
    palette = [part for colour in LABEL_COLOURS for part in ImageColor.getrgb(colour)]
    image.putpalette(bytes(palette).ljust(3 * 256, b"\xff"))
    buffer = io.BytesIO()
    image.save(buffer, "png", transparency=UNLABELLED)
    return buffer.getvalue()
