import shutil

import pytest

from tests.support.predictions import write_predictions


@pytest.fixture
def perfect(world, store, tmp_path):
    """The labels themselves, as a folder of predictions."""
    for roi in store.roi_table.index:
        shutil.copy(world / "rois" / f"{roi}.tif", tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def sharp(store, tmp_path_factory):
    """Good predictions of every ROI, with probabilities. Do not change them."""
    return write_predictions(store, tmp_path_factory.mktemp("sharp"), noise=1.0)


@pytest.fixture(scope="session")
def blurred(store, tmp_path_factory):
    """Worse predictions, recorded as made three days ahead. Do not change them."""
    return write_predictions(store, tmp_path_factory.mktemp("blurred"), noise=3.0, days=3)
