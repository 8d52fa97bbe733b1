import numpy as np
import pandas as pd
import pytest

from gffzarr.scoring.counts import COLUMNS, count_tiles, find_fault
from gffzarr.scoring.formulas import metrics, pool
from gffzarr.scoring.strata import pool_strata


@pytest.mark.parametrize("seed", range(5))
def test_counts_equal_a_loop_over_pixels(seed):
    random = np.random.default_rng(seed)
    labels, cover, prediction = (
        random.choice(np.uint8(values), (3, 16, 16))
        for values in ([0, 1, 2, 255], [0, 10, 80], [0, 1, 2])
    )
    expected = np.zeros((3, 2, 2, 2), int)
    for pixel, label in np.ndenumerate(labels):
        if label != 255:
            cell = min(label, 1), min(prediction[pixel], 1)
            expected[pixel[0], :, *cell] += [cover[pixel] != 80, label != 1]
    np.testing.assert_array_equal(
        count_tiles(labels, cover == 80, prediction), expected.reshape(3, 8)
    )


def test_metrics_of_a_worked_example():
    score = metrics(tn=90, fp=2, fn=4, tp=6)
    assert score.pop("counts") == [[90, 2], [4, 6]]
    assert score == pytest.approx(
        {
            "f1": (180 / 186 + 2 / 3) / 2,
            "f1_background": 180 / 186,
            "f1_water": 2 / 3,
            "precision": 0.75,
            "recall": 0.6,
            "iou": 0.5,
        }
    )


def test_missed_water_scores_zero_but_no_water_has_no_score():
    assert metrics(9, 0, 1, 0)["f1_water"] == 0
    dry = metrics(9, 0, 0, 0)
    assert (dry["f1_background"], dry["f1_water"], dry["f1"]) == (1, None, None)


def test_strata_go_by_fields_and_an_empty_one_is_absent():
    tiles = pd.DataFrame(np.arange(24).reshape(3, 8), columns=COLUMNS).assign(
        roi=["1111013-1", "a", "123-4-named-like-kuro-siwo"],
        label_source=["kurosiwo", "generated", "generated"],
        coast_km=[0.0, 10.0, 10.01],
    )
    scores = pool_strata(tiles)
    assert scores["kurosiwo"]["counts"] == [[4, 5], [6, 7]]
    assert scores["coastal"]["counts"] == [[8, 10], [12, 14]]
    assert scores["inland"]["counts"] == [[16, 17], [18, 19]]
    assert pool_strata(tiles[2:])["coastal"] is None
    assert pool(tiles.assign(**dict.fromkeys(COLUMNS, 0))) is None


@pytest.mark.parametrize(
    ("prediction", "fault"),
    [
        (np.uint8([1, 255]), None),
        (np.float32([1, np.nan]), None),
        (np.uint8([255, 0]), "has no prediction for 1 labelled"),
        (np.float32([np.nan, 0]), "has no prediction for 1 labelled"),
        (np.uint8([3, 0]), "holds 3,"),
        (np.int16([-1, 0]), "holds -1,"),
        (np.float32([0.5, 0]), "holds 0.5,"),
    ],
)
def test_a_prediction_is_a_class_wherever_there_is_a_label(prediction, fault):
    found = find_fault(np.uint8([0, 255]), prediction)
    assert found is None if fault is None else found.startswith(fault)
