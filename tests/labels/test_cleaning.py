from collections import Counter

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.filters import rank
from skimage.morphology import disk

from gffzarr.errors import InputError
from gffzarr.grid import Window, blending
from gffzarr.labels import blend, classify, postprocess, split_water
from tests.labels.scenes import speckled

FOOTPRINTS = {"square": np.ones((5, 5), "u1"), "disk": disk(2)}


def by_definition(classes, window, min_pixels):
    mapped = classes != 255
    if window != "none":
        classes = np.where(mapped, rank.majority(classes, FOOTPRINTS[window], mask=mapped), 255)
    parts = [
        labels == n
        for labels, count in (ndimage.label(classes == value) for value in range(3))
        for n in range(1, count + 1)
    ]
    large, result = np.full(classes.shape, 255), classes.copy()
    for part in (part for part in parts if part.sum() >= min_pixels):
        large[part] = classes[part]
    large = np.pad(large, 1, constant_values=255)
    for part in (part for part in parts if part.sum() < min_pixels):
        sides = large[:-2, 1:-1], large[2:, 1:-1], large[1:-1, :-2], large[1:-1, 2:]
        edges = Counter(value for side in sides for value in side[part] if value != 255)
        if edges:
            result[part] = max(sorted(edges), key=edges.get)
    return result


def array(values, chunks=None):
    classes = xr.DataArray(values, dims=("y", "x"))
    return classes if chunks is None else classes.chunk(dict(zip("yx", chunks, strict=True)))


@st.composite
def chunkings(draw, largest):
    sizes = st.lists(st.one_of(st.just(1), st.integers(1, largest)), min_size=1, max_size=3)
    return tuple(draw(sizes)), tuple(draw(sizes))


@given(
    chunkings(30),
    st.integers(0, 999),
    st.sampled_from(["square", "disk", "none"]),
    st.sampled_from([0, 2, 3, 6, 12, 50]),
)
def test_any_chunking_equals_the_definition(chunks, seed, window, min_pixels):
    raw = speckled(tuple(map(sum, chunks)), seed)
    expected = by_definition(raw, window, min_pixels)
    lazy = postprocess(array(raw, chunks), window, min_pixels)
    assert lazy.chunks == chunks
    np.testing.assert_array_equal(lazy, expected)
    np.testing.assert_array_equal(postprocess(array(raw), window, min_pixels), expected)


@given(chunkings(260), st.integers(0, 999))
def test_any_chunking_equals_the_whole_array_at_the_defaults(chunks, seed):
    raw = speckled(tuple(map(sum, chunks)), seed, grain=2.5)
    np.testing.assert_array_equal(postprocess(array(raw, chunks)), postprocess(array(raw)))


def blobs_only(raw):
    """On four chunks, and a last one of a single pixel."""
    return postprocess(array(raw, (200, 200)), "none").values


@pytest.mark.parametrize(("pixels", "stays"), [(49, False), (50, True), (51, True)])
@pytest.mark.parametrize(("ground", "blob"), [(0, 2), (2, 0)])
def test_a_blob_or_hole_on_a_four_chunk_corner(pixels, stays, ground, blob):
    raw = np.full((401, 401), ground, "u1")
    raw[196:204, 197:204].flat[:pixels] = blob
    np.testing.assert_array_equal(blobs_only(raw), raw if stays else np.full_like(raw, ground))


@pytest.mark.parametrize("start", [102, 151, 199])
@pytest.mark.parametrize(("length", "heir"), [(50, 1), (49, 2)])
def test_a_49_pixel_line_joins_only_a_50_pixel_one_across_a_border(start, length, heir):
    raw = np.full((401, 401), 255, "u1")
    raw[7, start : start + 49], raw[7, start + 49 : start + 49 + length] = 2, 1
    expected = np.where(raw == 2, heir, raw)
    np.testing.assert_array_equal(blobs_only(raw), expected)
    np.testing.assert_array_equal(blobs_only(raw.T), expected.T)


def test_nested_blobs_change_all_at_once():
    raw = np.zeros((401, 401), "u1")
    raw[197:204, 197:204], raw[199:202, 199:202] = 2, 1
    np.testing.assert_array_equal(blobs_only(raw), np.where(raw == 2, 0, raw))


def test_the_disk_agrees_with_the_authors(shared):
    expected = np.load(shared / "expected" / "postprocess.npz")
    cleaned = postprocess(array(expected["raw"], (300, 500)), "disk").values
    assert (cleaned == expected["cleaned"])[expected["raw"] != 255].mean() >= 0.997


def test_nothing_is_computed_until_asked_and_coordinates_stay():
    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    classes = array(speckled((30, 40)), (9, 9)).assign_coords(x=np.arange(40) * 10.0)
    logits = xr.DataArray(np.zeros((4, 3, 30, 40), "f4"), dims=("grid", "class", "y", "x")).chunk(2)
    with dask.config.set(scheduler=refuse):
        result = postprocess(classes, worldcover=xr.full_like(classes, 10))
        assert classify(blend(logits)).chunks == logits.chunks[2:]
    assert result.dtype == "uint8" and result.x.equals(classes.x)


def test_masked_floats_a_band_dimension_and_label_3_are_read_as_classes():
    raw = speckled((40, 50))
    expected = postprocess(array(raw))
    masked = array(np.where(raw == 255, np.nan, raw), (20, 20)).expand_dims("band")
    np.testing.assert_array_equal(postprocess(masked)[0], expected)
    np.testing.assert_array_equal(postprocess(array(np.where(raw == 255, 3, raw))), expected)


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [(80, {}, "hold 80"), (0, {"window": "disc"}, "disk"), (0, {"min_pixels": -1}, "whole number")],
)
def test_bad_input_is_named(value, options, message):
    with pytest.raises(InputError, match=message):
        postprocess(array(np.full((4, 4), value)), **options)


def test_worldcover_decides_which_water_is_permanent_and_changes_nothing_where_it_has_no_class():
    classes = array(np.array([[0, 1, 2, 255]] * 3, "u1"))
    cover = array(np.array([[40] * 4, [80] * 4, [0] * 4], "u1"), (1, 2))
    expected = [[0, 2, 2, 255], [1, 1, 1, 255], [0, 1, 2, 255]]
    assert split_water(classes, cover).values.tolist() == expected
    with pytest.raises(InputError, match="not on the labels' grid"):
        split_water(classes, cover.assign_coords(x=np.arange(4) + 1))
    with pytest.raises(InputError, match="WorldCover does not"):
        split_water(classes, xr.ones_like(classes))


@pytest.mark.parametrize(("rows", "cols"), [(447, 335), (112, 224), (97, 131)])
def test_blending_is_bit_equal_for_any_chunking_and_to_the_tile_form(rows, cols):
    logits = np.random.default_rng(rows).normal(size=(4, 1, 448, 336)).astype("f4")
    logits[3, :, 112:336, 112:] = np.nan
    whole = xr.DataArray(logits, dims=("grid", "class", "y", "x"))
    blended = blend(whole.chunk(grid=1, y=rows, x=cols)).values
    np.testing.assert_array_equal(blended, blend(whole))
    tile, framed = Window(224, 0), np.pad(logits, [(0, 0), (0, 0), (112, 112), (112, 112)])
    windows = {
        w: framed[
            blending.OFFSETS.index((w.row % 224, w.col % 224)), :, *w.shifted(112, 112).slices
        ]
        for w in blending.overlapping(tile)
    }
    np.testing.assert_array_equal(blended[:, *tile.slices], blending.blend(tile, windows))
