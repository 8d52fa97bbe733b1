import numpy as np
import pytest

from benchmarks import mapper as scores
from gffzarr.grid import Window
from gffzarr.labels import Batch, Ensemble, Threshold, label
from tests.labels.scenes import UTM, Field, radar

ROWS, COLS = np.indices(UTM.shape)
LAKE = abs(COLS - 230) < 60
LAND, CALM, WINDY = (-9, -16), (-21, -28), (-9, -26)


def invented(*parts, land=LAND):
    """Each part is a mask and its VV and VH in dB."""
    decibels = np.broadcast_to(np.reshape(land, (2, 1, 1)), (2, *UTM.shape))
    for where, levels in parts:
        decibels = np.where(where, np.reshape(levels, (2, 1, 1)), decibels)
    speckle = np.random.default_rng(0).gamma(4, 0.25, decibels.shape)
    return (10 ** (decibels / 10) * speckle).astype("f4")


def water_in(scene, **options):
    return label(Field(scene), grid=UTM, **options).floodmap.read() == 2


@pytest.mark.parametrize(
    ("scene", "truth"),
    [
        (invented(), ROWS < 0),
        (invented((LAKE, (-2, -9))), ROWS < 0),
        (invented((LAKE, (-13, -20.5))), ROWS < 0),
        (invented(land=(-13, -20.5)), ROWS < 0),
        (invented(land=CALM), ROWS >= 0),
        (invented(land=(-12, -23)), ROWS >= 0),
        (invented(land=(-22, -21)), ROWS >= 0),
        (invented((LAKE, WINDY)), LAKE),
        (invented((LAKE, CALM), land=(-12, -19)), LAKE),
        (invented((LAKE, (-12, -21)), (abs(COLS - 230) < 20, (-16, -24))), LAKE),
    ],
    ids=[
        "land",
        "a town",
        "smooth fields",
        "dry plains",
        "calm sea",
        "rough sea",
        "calm sea under noise",
        "water that only VH shows",
        "a lake in dark land",
        "a lake with weedy margins",
    ],
)
def test_water_is_told_from_land_with_or_without_a_shore(scene, truth):
    assert (water_in(scene) == truth).mean() > 0.99


def test_zeros_that_noise_removal_leaves_in_vh_are_water():
    scene = invented((LAKE, WINDY))
    scene[1] = np.maximum(scene[1] - 0.003, 0)
    assert (water_in(scene) == LAKE).mean() > 0.985


def test_a_fixed_threshold_bounds_the_mean_of_vv_and_vh():
    scene = invented((LAKE, (-14, -20)))
    assert (water_in(scene, mapper=Threshold(decibels=-15)) == LAKE).mean() > 0.99
    assert not water_in(scene, mapper=Threshold(decibels=-19)).any()


def test_the_threshold_can_join_an_ensemble():
    assert (water_in(radar(LAKE), mapper=Ensemble(Threshold())) == LAKE).mean() > 0.99


def test_tasks_leave_no_seam_in_real_radar(shared):
    [chip] = (c for c in scores.chips_in(shared / "real") if c.name == "jja10")
    scene = np.tile(10 ** (np.stack([chip.vh_db + 9, chip.vh_db]) / 10), (1, 1, 4))
    grid = UTM.crop(Window(0, 0, *scene.shape[1:]))
    parts = label(Field(scene), grid=grid, window="none", min_pixels=0).floodmap.read()
    [whole] = Threshold().classes(Batch(scene[None]))
    assert (parts == whole)[:, 1692:1892].mean() > 0.999


def test_real_chips_are_mapped_better_than_by_the_fixed_rule(shared):
    chips = list(scores.chips_in(shared / "real"))
    fixed = np.array([scores.counts(chip, scores.fixed_rule(chip)) for chip in chips])
    maps = [label(chip.files).floodmap.read() for chip in chips]
    ours = np.array([scores.counts(c, m == 2) for c, m in zip(chips, maps, strict=True)])
    assert scores.pooled_iou(ours) > scores.pooled_iou(fixed) + 0.05
    assert len(scores.false_water(ours)) == 3 and scores.false_water(ours).max() < 0.01
    for chip, classes in zip(chips, maps, strict=True):
        assert (classes[chip.truth >= 0] != 255).mean() > 0.9999, chip.name


def test_real_water_that_was_there_before_is_permanent(shared):
    folder = shared / "real" / "s1"
    assert label(*[folder / "Spain_7370579_S1Hand.tif"] * 2).flood_km2 == 0
    sea = [tuple(folder.glob(f"OPERA*_{day}T*")) for day in ("20211201", "20211119")]
    assert label(*sea).tiles["n_permanent_water"].tolist() == [100 * 100]
