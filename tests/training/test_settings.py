from pathlib import Path

import pytest

from gffzarr.errors import InputError
from gffzarr.training import Settings
from gffzarr.training.runtime import Runtime

ROOT = Path(__file__).parents[2]


def test_defaults_are_the_papers():
    s = Settings.load()
    assert (s.epochs, s.batch_size, s.learning_rate, s.learning_rate_decay) == (10, 16, 1e-3, 0.8)
    assert (s.class_weights, s.weight_decay, s.keep) == ((0.5, 5), 0, "best")


def test_overrides_merge_into_a_file(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_text("model: utae\nlearning_rate: 1e-2\nepochs: 3\nsizes: {width: 8}")
    s = Settings.load(path, epochs=4, sizes={"stride": 2})
    assert (s.learning_rate, s.epochs, s.sizes["width"], s.sizes["stride"]) == (0.01, 4, 8, 2)
    assert Settings.load(s) == s
    assert Settings.load(path, model="logistic").sizes == {}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"sizes": {"widt": 8}}, "Did you mean 'width'"),
        ({"inputs": ["era"]}, "Did you mean 'era5'"),
        ({"class_weights": [0.5, 2, 5]}, "class_weights.*at most 2"),
        ({"augment": ["flips"]}, "Did you mean 'flip'"),
        ({"model": "maxvit", "sizes": {"blocks": 10**6}}, "blocks is a whole number"),
        ({"fold": 5}, "fold is 5"),
        ({"learning_rate": float("nan")}, "learning_rate"),
    ],
)
def test_bad_settings_are_refused_in_one_line(settings, message):
    with pytest.raises(InputError, match=message) as caught:
        Settings.load(settings)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("text", ["epochs: 1\nepochs: 2", None, "- a list", "a: [unclosed"])
def test_bad_files_are_refused_by_name(tmp_path, text):
    if text:
        (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=r"bad\.yaml"):
        Settings.load(tmp_path / "bad.yaml")


def test_the_ready_files_load_and_all_differ():
    files = list((ROOT / "train").rglob("*.yaml"))
    assert len({Settings.load(file).model_dump_json() for file in files}) == len(files) > 0


def test_a_recipe_is_found_by_name_unless_a_file_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recommended").mkdir()
    for name in ("recommended", "ablations/no-s1"):
        assert Settings.load(name) == Settings.load(ROOT / "train" / f"{name}.yaml")
    (tmp_path / "lstm").write_text("epochs: 3")
    assert Settings.load("lstm") == Settings.load(epochs=3)
    with pytest.raises(InputError, match="Did you mean 'recommended'"):
        Settings.load("recomended")


def test_a_password_in_init_from_is_used_and_not_recorded():
    settings = Settings.load(Settings.load(init_from="http://me:secret@127.0.0.1/run"))
    assert "secret" in settings.init_from and "secret" not in settings.model_dump_json()


def test_every_setting_is_documented():
    manual = (ROOT / "docs" / "training.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("device", ["gpu", "meta", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(device):
    with pytest.raises(InputError, match=device):
        Runtime.choose(device)
