import hashlib
from functools import partial

import numpy as np
import pytest
import torch

from gffzarr.errors import InputError
from gffzarr.grid import Window
from gffzarr.io import USER_AGENT
from gffzarr.labels import Batch, kurosiwo, label
from gffzarr.labels.kurosiwo import SnunetMapper, VitMapper, slope
from gffzarr.labels.vit import FloodViT
from tests.labels.scenes import UTM, Field, radar
from tests.support.proxy import Proxy
from tests.support.web import web_site

GRID = UTM.crop(Window(0, 0, 100, 100))
SCENES = [Field(radar(np.eye(100) > 0, seed)) for seed in range(3)]
run = partial(label, SCENES[2], SCENES[:2], grid=GRID, dem=Field(np.ones((1, 100, 100))))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """A folder with random weights for a small ViT."""
    monkeypatch.setattr(VitMapper, "network", staticmethod(partial(FloodViT, 1, 64)))
    torch.manual_seed(0)
    torch.save(VitMapper.network().state_dict(), tmp_path / VitMapper.file)
    return tmp_path


@pytest.mark.parametrize(
    ("mapper", "tensors", "signature"),
    [(VitMapper, 280, "107e5fbced4f8f92"), (SnunetMapper, 236, "6300e6af3ac188fb")],
)
def test_names_and_shapes_are_the_published_ones(mapper, tensors, signature):
    """The signatures are those of the networks of Multihuntr/KuroSiwo's hubconf."""
    with torch.device("meta"):
        shapes = sorted((name, tuple(t.shape)) for name, t in mapper.network().state_dict().items())
    assert len(shapes) == tensors
    assert hashlib.sha256(repr(shapes).encode()).hexdigest()[:16] == signature


def test_radar_is_clamped_standardised_and_in_each_networks_order():
    oldest, older, post = (np.full((1, 2, 4, 4), v, "f4") for v in (0.01, 0.0953, 9.0))
    batch = Batch(post, (post, oldest, older), dem=np.zeros((1, 1, 4, 4), "f4"))
    vv = [(value - 0.0953) / 0.0427 for value in (0.15, 0.0953, 0.01)]
    [stacked] = VitMapper().arguments(batch)
    np.testing.assert_allclose(stacked[0, ::2, 0, 0], vv, atol=1e-5)
    before, after = SnunetMapper().arguments(batch)
    expected = [vv[0], (0.15 - 0.0264) / 0.0215, -2.9482 / 79.2493]
    np.testing.assert_allclose([before[0, 0, 0, 0], *after[0, :, 0, 0]], [0, *expected], atol=1e-5)


def test_slope_is_rise_per_pixel_and_the_sea_is_flat():
    rows, cols = np.indices((6, 6), "f4")
    dem = 3 * rows + 4 * cols
    dem[5] = np.nan
    assert (slope(dem)[1:4, 1:5] == 5).all() and not slope(dem)[5].any()


def test_the_ensemble_runs_both_networks_from_a_folder(weights):
    torch.save(SnunetMapper.network().state_dict(), weights / SnunetMapper.file)
    labels = run(mapper="ensemble", weights=weights)
    assert list(labels.members) == ["vit", "snunet"] and labels.floodmap.read().max() <= 2
    digest = hashlib.sha256((weights / SnunetMapper.file).read_bytes()).hexdigest()
    assert labels.attributes["snunet_weights_sha256"] == digest


def test_weights_are_fetched_once_and_a_bad_download_is_not_kept(weights):
    with web_site() as site:
        site.files[VitMapper.file] = b"<html>Sign in</html>"
        with pytest.raises(InputError, match="damaged"):
            run(mapper="vit", weights=site.url)
        site.files[VitMapper.file] = (weights / VitMapper.file).read_bytes()
        fetched = [run(mapper="vit", weights=site.url) for _ in range(2)]
        assert len(site.log) == 2
    assert fetched[0] == fetched[1] == run(mapper="vit", weights=weights)


def test_the_built_in_weights_get_none_of_the_users_options(weights, monkeypatch):
    options = {"headers": {"Authorization": "Bearer dummy-secret"}}
    with web_site() as site, Proxy(site.url) as proxy:
        site.files[VitMapper.file] = (weights / VitMapper.file).read_bytes()
        site.faults[VitMapper.file] = [503]
        monkeypatch.setattr(kurosiwo, "RELEASE", proxy.endpoint())
        run(mapper="vit", storage_options=options)
        assert proxy.heads and "dummy-secret" not in str(proxy.heads)
        proxy.heads.clear()
        site.files[f"mine/{VitMapper.file}"] = site.files[VitMapper.file]
        run(mapper="vit", weights=f"{proxy.endpoint()}/mine", storage_options=options)
        assert "dummy-secret" in proxy.heads[0] and site.agents == {USER_AGENT}


def test_a_pickled_model_and_another_networks_weights_are_refused(weights):
    torch.save(torch.nn.Linear(1, 1), weights / SnunetMapper.file)
    with pytest.raises(InputError, match="never loaded"):
        run(mapper="snunet", weights=weights)
    (weights / VitMapper.file).replace(weights / SnunetMapper.file)
    with pytest.raises(InputError, match="another network"):
        run(mapper="snunet", weights=weights)


def test_missing_inputs_are_named_before_any_weights_are_sought(tmp_path):
    with pytest.raises(InputError, match="needs `dem=` and 2 pre-event"):
        label(SCENES[0], SCENES[1], grid=GRID, mapper="ensemble", weights=tmp_path)
