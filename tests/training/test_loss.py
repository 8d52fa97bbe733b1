import pytest
import torch
from torch import nn
from torch.nn import functional

from gffzarr.errors import InputError
from gffzarr.models import water_margin
from gffzarr.training import Settings
from gffzarr.training.loss import Loss, mean_loss

classes = pytest.mark.parametrize("count", [1, 2, 3])


def invent(count):
    torch.manual_seed(0)
    labels = torch.tensor([0, 1, 2, 255], dtype=torch.uint8)[torch.randint(4, (3, 9, 9))]
    return torch.randn(3, count, 9, 9, requires_grad=True), labels


def value(logits, labels, parts=([0, 1, 2],), **settings):
    loss = Loss(Settings.load(settings))
    totals = sum(loss.totals(logits[part], labels[part]) for part in parts)
    return mean_loss(totals, sum(loss.weights(labels[part]) for part in parts))


@classes
def test_the_default_is_torchs_weighted_cross_entropy(count):
    logits, labels = invent(count)
    full = torch.cat([torch.zeros_like(logits), logits], 1) if count == 1 else logits
    target = torch.where(labels == 255, -100, labels.clamp(max=full.shape[1] - 1).long())
    weights = torch.tensor([0.5, 5, 5])[: full.shape[1]]
    expected = functional.cross_entropy(full, target, weights)
    torch.testing.assert_close(value(logits, labels), expected)
    torch.testing.assert_close(water_margin(logits).sigmoid(), 1 - full.softmax(1)[:, 0])


@classes
@pytest.mark.parametrize("loss", ["cross_entropy", "focal", "dice", "focal + dice", "torch's"])
def test_a_loss_adds_over_batches_and_ignores_unlabelled_pixels(count, loss):
    if loss == "torch's":
        loss = nn.BCEWithLogitsLoss() if count == 1 else "torch.nn:CrossEntropyLoss"
    logits, labels = invent(count)
    whole = value(logits, labels, loss=loss)
    torch.testing.assert_close(value(logits, labels, ([0], [1, 2]), loss=loss), whole)
    whole.backward()
    assert torch.equal(logits.grad.abs().sum(1) == 0, labels == 255)
    assert value(logits, torch.full_like(labels, 255), loss=loss) < 1e-9


def test_focal_and_dice_follow_their_formulas():
    logits, labels = invent(1)
    known = labels != 255
    p, water = logits[:, 0].sigmoid(), labels != 0
    right = torch.where(water, p, 1 - p)[known]
    focal = value(logits, labels, loss="focal", loss_options={"gamma": 3}, class_weights=(1, 1))
    torch.testing.assert_close(focal, (-((1 - right) ** 3) * right.log()).mean())
    tiles = [(p[i][known[i]], water[i][known[i]]) for i in range(3)]
    dice = sum(1 - (2 * p[wet].sum() + 1) / (p.sum() + wet.sum() + 1) for p, wet in tiles) / 3
    torch.testing.assert_close(value(logits, labels, loss="dice", loss_options={"smooth": 1}), dice)


def test_a_torch_loss_takes_its_weights_from_settings():
    logits, labels = invent(2)
    labels[labels == 255] = 0
    options = {"loss": "torch.nn:CrossEntropyLoss", "loss_options": {"weight": [0.5, 5]}}
    torch.testing.assert_close(value(logits, labels, **options), value(logits, labels))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "dise"}, "Did you mean 'dice'"),
        ({"loss": "dice", "loss_options": {"gamma": 1}}, "no option 'gamma'"),
        ({"loss": "focal", "loss_options": {"gamma": -1}}, "number from 0"),
        ({"loss": "absent:loss"}, "Cannot import the loss"),
        ({"loss": nn.BCEWithLogitsLoss()}, r"logits of shape \(3, 2, 9, 9\)"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "one number"),
        ({"loss": nn.Linear(1, 1)}, "parameters to learn"),
    ],
)
def test_bad_losses_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        value(*invent(2), **settings)
