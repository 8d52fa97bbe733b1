import numpy as np
import pytest
import torch
from scipy.special import expit
from typer.testing import CliRunner

from gffzarr.cli import app
from gffzarr.cli.options import with_flags
from gffzarr.errors import InputError
from gffzarr.io.storage import Storage
from gffzarr.prediction import predict
from gffzarr.schema import SampleSpec
from gffzarr.store import CubeReader, Snapshot
from gffzarr.training import train
from gffzarr.training.calibration import CALIBRATION, Calibration, histogram

LOGISTIC = {"model": "logistic", "epochs": 1, "learning_rate": 0.1, "keep": "last"}


def fit(margin, labels):
    counts = histogram(torch.tensor(margin, dtype=torch.float32), torch.tensor(labels).byte())
    return Calibration.fit(counts.numpy().astype(float))


def pixels(store, out, roi, layer):
    rowcols = store.tiles.query("roi == @roi")[["row", "col"]]
    labels = store.reader(roi).read_tiles("floodmap", rowcols)
    values = CubeReader(Storage(out), f"rois/{roi}.zarr").read_tiles(layer, rowcols)
    return values[labels != 255], labels[labels != 255] > 0


def without_validation(store):
    store = Snapshot(store.storage)
    store.tiles = store.tiles[store.tiles["partition"] != 1].reset_index(drop=True)
    return store


@pytest.mark.parametrize("scale", [0.05, 1, 300])
def test_a_known_curve_is_found_whatever_the_unlabelled_pixels_hold(scale):
    random = np.random.default_rng(0)
    margin = random.normal(0, 3, 200_000)
    labels = (random.random(len(margin)) < expit(0.7 * margin - 2)) * random.integers(1, 3)
    labels[margin > 5] = 255
    found = fit(margin * scale, labels)
    assert [found.slope * scale, found.intercept] == pytest.approx([0.7, -2], abs=0.03)
    assert found.brier < found.brier_softmax and found.pixels == np.sum(labels != 255)


@pytest.mark.parametrize("margin", [[3, 3, 3, -3], [1, 1, 1, 1]])
def test_a_model_without_skill_gives_the_base_rate(margin):
    found = fit(margin * 1000, [0, 0, 0, 2] * 1000)
    assert found.probability(np.float32(margin)) == pytest.approx(0.25, abs=0.002)


def test_separated_classes_give_a_finite_fit_and_one_class_gives_none():
    found = fit([-1, 1] * 500, [0, 1] * 500)
    assert found.probability(np.float32([-1, 1])) == pytest.approx([0.002, 0.998], abs=1e-3)
    assert fit([-1, 1], [0, 255]) is None


def test_a_runs_probability_is_unbiased_on_validation_and_ranks_as_its_class(store, run, tmp_path):
    (roi,) = predict(run, store, tmp_path, split="val")["rois"]
    chance, truth = pixels(store, tmp_path, roi, "probability")
    assert chance.mean() == pytest.approx(truth.mean(), abs=2e-3)
    water = pixels(store, tmp_path, roi, "water")[0] == 1
    assert chance[water].min(initial=1) >= chance[~water].max(initial=0)


def test_the_calibration_travels_with_the_run_and_follows_its_weights(store, tmp_path):
    run = train(store, tmp_path / "run", LOGISTIC)
    first = predict(run, without_validation(store), tmp_path / "a")["calibration"]
    stale = CALIBRATION.read(run.storage)
    assert first["slope"] == stale["slope"]
    train(store, tmp_path / "run", LOGISTIC, epochs=2)
    fresh = predict(tmp_path / "run", without_validation(store), tmp_path / "b")["calibration"]
    assert fresh != first

    CALIBRATION.write(run.storage, stale)
    assert predict(tmp_path / "run", store, tmp_path / "c")["calibration"] == fresh
    with pytest.raises(InputError, match="probability=False"):
        predict(tmp_path / "run", without_validation(store), tmp_path / "d")


def test_any_model_is_calibrated_when_asked(store, tmp_path):
    def low_ground(batch):
        hand = batch["hand"].nan_to_num(9.0)
        return torch.cat([hand, torch.full_like(hand, 9.0)], dim=1)

    options = {"split": "val", "spec": SampleSpec(("hand",))}
    assert predict(low_ground, store, tmp_path / "a", **options)["calibration"] is None
    covered = predict(low_ground, store, tmp_path / "b", probability=True, **options)
    chance, truth = pixels(store, tmp_path / "b", covered["rois"][0], "probability")
    found = covered["calibration"]
    assert np.mean((chance - truth) ** 2) == pytest.approx(found["brier"], abs=1e-3)
    assert found["brier"] < found["brier_softmax"]


def test_a_runs_own_model_is_imported_only_when_named_again(store, tmp_path, monkeypatch):
    (tmp_path / "own_pixels.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Conv2d):\n"
        "    def __init__(self, spec): super().__init__(1, 2, 1)\n"
        "    def forward(self, batch): return super().forward(batch['hand'])\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    run = train(store, tmp_path / "run", model="own_pixels:Net", inputs=["hand"], epochs=1)
    assert CALIBRATION.read(run.storage)["pixels"]
    arguments = ["predict", run.storage.url, store.storage.url, str(tmp_path / "out")]
    assert "--model own_pixels:Net" in with_flags(str(CliRunner().invoke(app, arguments).exception))
    result = CliRunner().invoke(app, [*arguments, "--model", "own_pixels:Net", "--overlap"])
    assert "Predicted 4 tiles" in result.stdout


@pytest.mark.parametrize(("brightness", "label"), [(30, 1), (3000, 1), (1e4, 0)])
@pytest.mark.parametrize("intercept", [0, -5])
def test_a_bright_ship_does_not_move_the_curve(brightness, label, intercept):
    random = np.random.default_rng(0)
    margin = random.normal(0, 3, 200_000)
    labels = (random.random(len(margin)) < expit(0.7 * margin + intercept)).astype(int)
    clean = fit(margin, labels)
    margin[:500], labels[:500] = -brightness * random.uniform(1, 2, 500), label
    found = fit(margin, labels)
    assert [found.slope, found.intercept] == pytest.approx([clean.slope, clean.intercept], abs=0.02)


def test_a_ship_does_not_flatten_the_curve_of_a_weak_model():
    random = np.random.default_rng(0)
    margin = random.normal(0, 0.2, 200_000)
    labels = (random.random(len(margin)) < expit(0.6 * margin)).astype(int)
    clean = fit(margin, labels)
    margin[:500], labels[:500] = -8, 1
    assert fit(margin, labels).slope == pytest.approx(clean.slope, rel=0.02)


def test_a_few_confident_pixels_that_are_often_right_are_no_outliers():
    found = fit([0] * 10_000 + [5] * 30, [0] * 9000 + [1] * 1000 + [0, 1, 1] * 10)
    assert found.probability(np.float32([0, 5])) == pytest.approx([0.1, 2 / 3], abs=0.005)
