import pytest
import torch

from benchmarks.plain import invent_batch, plain_form
from gffzarr import models
from gffzarr.schema import SampleSpec


@pytest.mark.parametrize("training", [True, False])
def test_the_tuned_utae_equals_its_plain_form(training):
    """Outputs, gradients and running statistics. In float64, no ReLU flips by rounding."""
    torch.manual_seed(0)
    spec = SampleSpec(days=2, window_cells=8)
    tuned = models.build("utae", spec, width=8, context_width=8, stride=4).double().train(training)
    for parameter in tuned.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    batch = invent_batch(spec, 3, "cpu")
    batch |= {name: batch[name].double() for name in spec.inputs}
    results = []
    for model in (plain_form(tuned), tuned):
        torch.manual_seed(1)
        logits = model(batch)
        logits.sin().mean().backward()
        results.append((logits, [p.grad for p in model.parameters()], model.state_dict()))
    torch.testing.assert_close(*results)


def test_they_are_equal_at_full_resolution_in_float32():
    torch.manual_seed(0)
    spec = SampleSpec(days=2)
    tuned = models.build("utae", spec, width=8, context_width=4).eval()
    batch = invent_batch(spec, 2, "cpu")
    torch.testing.assert_close(tuned(batch), plain_form(tuned)(batch), atol=1e-4, rtol=1e-4)


def test_what_is_compiled_equals_what_is_not(monkeypatch):
    torch.manual_seed(0)
    spec = SampleSpec(days=2, window_cells=8)
    model = models.build("utae", spec, width=8, context_width=8, stride=4).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    batch = invent_batch(spec, 2, "cpu")
    expected = model(batch)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    assert (model(batch) - expected).norm() < 1e-3 * expected.norm()
