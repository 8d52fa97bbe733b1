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
