import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional

from gffzarr import models
from gffzarr.errors import InputError
from gffzarr.schema import DEFAULT_INPUTS, SampleSpec

NARROW = {"width": 4, "context_width": 4, "stride": 4}
TINY = {
    "utae": NARROW,
    "lstm": NARROW,
    "conv3d": {**NARROW, "width": 8},
    "maxvit": {**NARROW, "width": 8, "blocks": 1, "head_width": 4, "window": 2},
    "logistic": {},
}
networks = pytest.mark.parametrize("name", [name for name in models.NAMES if name != "logistic"])
SHORT = SampleSpec(days=3, window_cells=8)


def invent_batch(spec, leads=(3, 12)):
    torch.manual_seed(0)
    batch = {name: torch.randn(len(leads), *spec.shape_of(name)) for name in spec.inputs}
    return {**batch, "lead_days": torch.tensor(leads)}


def unsettled(name, spec=SHORT, **sizes):
    """A model with no parameter left at zero, so that every path has an effect."""
    torch.manual_seed(1)
    model = models.build(name, spec, **{**TINY[name], **sizes}).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model.requires_grad_(False)


def statistics(rows):
    index = pd.MultiIndex.from_tuples(rows, names=["layer", "band"])
    return pd.DataFrame(list(rows.values()), index, ["mean", "std"])


def test_parameter_counts_are_near_the_authors():
    def count(name):
        return sum(parameter.numel() for parameter in models.build(name).parameters())

    authors = {"utae": 1.45e6, "lstm": 2.09e6, "conv3d": 3.15e6, "maxvit": 3.28e6}
    assert {name: count(name) for name in authors} == pytest.approx(authors, rel=0.25)
    assert count("logistic") == 74


@pytest.mark.parametrize(
    "spec",
    [
        SampleSpec(),
        *(SampleSpec(inputs=(name,), days=2) for name in (*DEFAULT_INPUTS, "glofas")),
        SampleSpec(bands={"s1": ("VH",), "hydroatlas": ("clz_cl_smj",)}, days=1, window_cells=1),
        SampleSpec(days=2, window_cells=2),
        SampleSpec(days=45, window_cells=5),
        SampleSpec(days=2, window_cells=64, window_degrees=3.2),
    ],
)
@networks
def test_any_sample_trains_every_parameter_even_in_a_batch_of_one(name, spec):
    model = models.build(name, spec, **TINY[name])
    logits = model(invent_batch(spec, leads=(4,)))
    logits.square().mean().backward()
    assert logits.shape == (1, 2, 224, 224)
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("name", models.NAMES)
def test_a_prediction_depends_on_neither_batch_mates_nor_labels(name):
    model = unsettled(name, SampleSpec((*DEFAULT_INPUTS, "worldcover"), days=3, window_cells=8))
    batch = invent_batch(SHORT, leads=(1, 9, 17))
    together = model({**batch, "floodmap": torch.ones(3, 224, 224)})
    alone = torch.cat([model({key: value[[i]] for key, value in batch.items()}) for i in range(3)])
    torch.testing.assert_close(together, alone, atol=1e-3, rtol=1e-3)
    assert "worldcover" not in model.spec.inputs


@networks
def test_leads_matter_up_to_twenty_days_and_longer_ones_count_as_twenty(name):
    model, batch = unsettled(name), invent_batch(SHORT, leads=(0,))
    logits = {n: model({**batch, "lead_days": torch.tensor([n])}) for n in (19, 20, 21, 400)}
    assert not torch.equal(logits[19], logits[20])
    assert torch.equal(logits[20], logits[21]) and torch.equal(logits[20], logits[400])


@pytest.mark.parametrize("layer", DEFAULT_INPUTS)
@networks
def test_each_input_matters_and_may_be_missing(name, layer):
    model, batch = unsettled(name), invent_batch(SHORT)
    missing = {**batch, layer: torch.full_like(batch[layer], torch.nan)}
    logits = model(missing)
    assert logits.isfinite().all() and not torch.equal(logits, model(batch))
    assert missing[layer].isnan().all()


@networks
def test_the_order_of_days_matters(name):
    model, batch = unsettled(name), invent_batch(SHORT)
    backwards = {**batch, **{layer: batch[layer].flip(1) for layer in ("era5", "era5_land")}}
    assert (model(batch) - model(backwards)).abs().max() > 1e-3


def test_sea_is_told_apart_from_land_at_the_mean_height():
    model, batch = unsettled("utae"), invent_batch(SHORT)
    for name in ("dem", "dem_context"):
        land, sea = (model({**batch, name: batch[name] * value}) for value in (0, torch.nan))
        assert not torch.equal(land, sea)


def test_projecting_before_upsampling_equals_the_plain_form():
    spec = SampleSpec(inputs=("s1", "era5"), days=2)
    model, batch = unsettled("utae", spec, stride=1), invent_batch(spec)
    lead = model.lead(batch["lead_days"])
    features = model.context(model.project["daily"](batch["era5"].flatten(0, 1)), lead)
    joined = torch.cat([batch["s1"], features.repeat_interleave(7, 2).repeat_interleave(7, 3)], 1)
    fine, context = model.project["fine"], model.project["context"]
    weight = torch.cat([fine.weight, context.weight], dim=1)
    plain = model.local(functional.conv2d(joined, weight, fine.bias + context.bias), lead)
    torch.testing.assert_close(model(batch), plain, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", models.NAMES)
def test_models_overfit_a_few_tiles(name):
    batch = invent_batch(SHORT, leads=(5, 9, 21))
    batch["hand"] = functional.interpolate(torch.randn(3, 1, 6, 6), 224, mode="bilinear")
    water = (batch["hand"][:, 0] < 0).long()
    model = models.build(name, SHORT, **TINY[name])
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        optimiser.zero_grad()
        functional.cross_entropy(model(batch), water).backward()
        optimiser.step()
    assert (model.eval()(batch).argmax(1) == water).float().mean() > 0.95
    if name == "logistic":
        weights = model.channel_weights()
        assert min(weights, key=weights.get) == "hand"


@networks
def test_networks_run_in_bfloat16(name):
    model, batch = models.build(name, SHORT, **TINY[name]), invent_batch(SHORT, leads=(1,))
    with torch.autocast("cpu", torch.bfloat16):
        assert model(batch).isfinite().all()


def test_normalise_follows_band_order_and_is_saved_with_the_weights():
    spec = SampleSpec(inputs=("s1",), bands={"s1": ("VH", "VV")})
    table = statistics({("s1", "VV"): (1.0, 2.0), ("s1", "VH"): (3.0, 4.0)})
    model = models.build("logistic", spec)
    model.load_state_dict(models.build("logistic", spec, table).state_dict())
    result = model.normalise({"s1": torch.full((1, 2, 1, 1), 11.0)})
    assert result["s1"].flatten().tolist() == [2.0, 5.0]


@pytest.mark.parametrize("moments", [(0.0, 0.0), (5.0, 0.0), (5.0, 1e-9), (np.nan, np.nan)])
def test_constant_and_empty_bands_stay_small(moments):
    normalise = models.Normalise(statistics({("dem", "dem"): moments}), SampleSpec(("dem",)))
    result = normalise({"dem": torch.tensor([5.0, 6.0, torch.nan, torch.inf]).view(4, 1, 1, 1)})
    assert result["dem"].abs().max() <= 6 and result["dem"][2:].eq(0).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "utea"}, "Did you mean 'utae'"),
        ({"name": "utae", "widht": 8}, "Did you mean 'width'"),
        ({"name": "utae", "width": 6}, "multiple of 4"),
        ({"name": "utae", "stride": 3}, "divides 224"),
        ({"name": "utae", "stride": 4, "spec": SampleSpec(size=(64, 30))}, "divides 30"),
        ({"name": "logistic", "spec": SampleSpec(size=1)}, "size of 2 or more"),
        ({"name": "logistic", "scaling": {"s1": "log"}}, "Choose from: db, linear"),
        ({"name": "logistic", "scaling": {"radar": "db"}}, "Unknown layer in scaling"),
        ({"name": "logistic", "width": 8}, "no sizes"),
        ({"name": "logistic", "spec": SampleSpec(("era5",))}, "at least one input of: s1"),
        ({"name": "logistic", "statistics": statistics({("dem", "dem"): (0, 1)})}, "lack s1"),
    ],
)
def test_bad_models_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        models.build(**arguments)


@pytest.mark.parametrize(
    "spec", [SampleSpec(), SampleSpec(("s1",)), SampleSpec(bands={"s1": ("VV",)})]
)
def test_a_batch_of_another_spec_is_refused(spec):
    with pytest.raises(InputError, match=r"spec=model\.spec"):
        unsettled("utae")(invent_batch(spec))


@pytest.mark.parametrize("size", [4, (40, 104), (128, 32)])
@pytest.mark.parametrize("name", models.NAMES)
def test_any_model_trains_on_another_size(name, size):
    spec = SampleSpec(days=2, window_cells=8, size=size)
    model = models.build(name, spec, **TINY[name])
    logits = model(invent_batch(spec, leads=(4,)))
    logits.square().mean().backward()
    assert logits.shape == (1, 2, *spec.shape_yx)
    assert all(p.grad.isfinite().all() for p in model.parameters())


def test_context_is_spread_over_an_oblong_as_by_nearest_neighbour():
    model = unsettled("utae", SampleSpec(("s1", "era5"), window_cells=2, size=(4, 6)), stride=1)
    fine, features = torch.randn(2, 2, 4, 6), torch.randn(2, 16, 2, 2)
    expected = model.project["fine"](fine) + model.join_local(None, features)
    torch.testing.assert_close(model.join_local(fine, features), expected)


def test_scaling_changes_its_own_bands_and_keeps_gaps():
    bands = {"s1": ("VH",), "era5": ("surface_pressure", "total_precipitation")}
    spec = SampleSpec(("s1", "dem", "hand", "era5"), bands)
    scaling = {"s1": "db", "dem": "relative", "hand": "log", "era5": "log", "glofas": "log"}
    normalise, nan = models.Normalise(spec=spec, scaling=scaling), torch.nan
    batch = {
        "s1": torch.tensor([0.1, 0.0, nan]).view(1, 1, 1, 3),
        "dem": torch.tensor([[1.0, 3, nan], [2001, 2003, nan]]).view(2, 1, 1, 3),
        "hand": torch.tensor([-1, np.e - 1, nan]).view(1, 1, 1, 3),
        "era5": torch.tensor([[7, 8, 9], [0, (np.e**3 - 1) / 1000, nan]]).view(1, 1, 2, 1, 3),
    }
    result = {name: values.flatten().tolist() for name, values in normalise(batch).items()}
    assert result["s1"] == pytest.approx([(-10 + 19) / 5, (-50 + 19) / 5, 0])
    assert result["dem"] == pytest.approx([-np.arcsinh(1) / 2, np.arcsinh(1) / 2, 0] * 2)
    assert result["hand"] == pytest.approx([-1.5, -0.5, 0])
    assert result["era5"] == pytest.approx([7, 8, 9, -1, 2, 0])


def test_a_batch_is_never_normalised_twice():
    spec, table = SampleSpec(("dem",)), statistics({("dem", "dem"): (3.0, 2.0)})
    batch = models.Normalise(table, spec)(invent_batch(spec))
    assert models.build("logistic", spec)(batch).isfinite().all()
    with pytest.raises(InputError, match="normalised twice"):
        models.build("logistic", spec, table)(batch)
