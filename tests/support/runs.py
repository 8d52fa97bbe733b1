"""Fixtures of a tiny training run."""

import pytest

import gffzarr


@pytest.fixture(scope="session")
def tiny():
    return {
        "sizes": {"width": 4, "context_width": 4, "stride": 8},
        "days": 3,
        "window_cells": 4,
        "issue_days_before": 1,
        "batch_size": 4,
        "epochs": 2,
        "device": "cpu",
    }


@pytest.fixture(scope="session")
def run(store, tiny, tmp_path_factory):
    """A finished run, which tests must not change."""
    return gffzarr.train(store, tmp_path_factory.mktemp("run"), tiny)


def papers_loss(logits, labels):
    """The paper's loss by torch's own function, to check `train` against."""
    import torch

    target = torch.where(labels == 255, -100, labels.clamp(max=1).long())
    loss = torch.nn.functional.cross_entropy(logits, target, torch.tensor([0.5, 5]))
    return loss.item()
