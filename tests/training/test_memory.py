"""A batch that cannot fit in memory gets one line."""

import pytest
import torch

import gffzarr
from gffzarr.errors import InputError
from gffzarr.training import Runtime, memory


@pytest.fixture
def measured(monkeypatch):
    monkeypatch.setattr(memory, "_SMALL_BATCH_BYTES", 0)


def test_a_step_that_the_kernel_would_kill_is_refused(store, tiny, measured, tmp_path, monkeypatch):
    monkeypatch.setattr("distributed.system.memory_limit", lambda: 1e6)
    with pytest.raises(InputError, match=r"batch of 4 needs at least .* Lower `batch_size=`"):
        gffzarr.train(store, tmp_path, tiny)
    assert gffzarr.train(store, tmp_path, tiny, batch_size=2, epochs=1).history.index.size == 1


def test_measuring_a_step_changes_no_weight(store, tiny, run, measured, tmp_path):
    again = gffzarr.train(store, tmp_path, tiny)
    torch.testing.assert_close(again.model().state_dict(), run.model().state_dict(), atol=0, rtol=0)


def fill_the_gpu(*arguments, **keywords):
    raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2.00 GiB.")


def fill_the_cpu(*arguments, **keywords):
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize("fill", [fill_the_gpu, fill_the_cpu])
def test_a_failed_allocation_names_the_remedy(fill, store, tiny, run, tmp_path, monkeypatch):
    monkeypatch.setattr(Runtime, "logits", fill)
    with pytest.raises(InputError, match=r"^A batch does not fit in .*Lower `batch_size=`.*$"):
        gffzarr.train(store, tmp_path / "run", tiny)
    with pytest.raises(InputError, match="A batch does not fit"):
        gffzarr.predict(run, store, tmp_path / "out")
