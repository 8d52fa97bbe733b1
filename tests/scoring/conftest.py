import shutil

import pytest


@pytest.fixture
def perfect(world, store, tmp_path):
    """The labels themselves, as a folder of predictions."""
    for roi in store.roi_table.index:
        shutil.copy(world / "rois" / f"{roi}.tif", tmp_path)
    return tmp_path
