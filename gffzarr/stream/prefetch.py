"""Reading batches ahead of their use, on threads or processes, and copying them to a device."""

import os
import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from gffzarr.stream.buffers import pinned
from gffzarr.stream.samples import Batch, SampleReader
from gffzarr.stream.workers import Workers, finish_copies

# Beyond this many decoding threads, they wait for the GIL more than they work.
_MOST_THREADS = 8
_MOST_PROCESSES, _CORES_EACH = 4, 3
# Processes take seconds to start, in which threads would have read this many samples.
_PROCESSES_FROM_SAMPLES = 2000
_workers: WeakKeyDictionary[SampleReader, Workers] = WeakKeyDictionary()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all epochs, since torch keeps freed memory apart for each stream."""
    return torch.cuda.Stream(device)


def _workers_for(
    reader: SampleReader, batches: list[np.ndarray], ahead: int, device: torch.device
) -> Workers | None:
    """Processes where they pay: for a GPU with cores to spare. They last as long as the reader."""
    storage, sizes = reader.store.storage, [len(batch) for batch in batches]
    held = _workers.get(reader)
    if held and held.device == device and held.size >= max(sizes, default=0):
        return held
    cores = _cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    count = min(cores // _CORES_EACH, _MOST_PROCESSES)
    if (
        device.type != "cuda"
        or count < 2
        or sum(sizes) < _PROCESSES_FROM_SAMPLES
        or not hasattr(os, "memfd_create")
        or storage.in_memory
    ):
        return None
    _workers[reader] = Workers(reader, count, ahead, max(sizes), device)
    return _workers[reader]


def prefetched(
    reader: SampleReader, batches: Iterable[np.ndarray], ahead: int, device: torch.device
) -> Generator[Batch, None, None]:
    """Batches in order, up to `ahead` of them in the making. Closing it ends every thread."""
    cancel = threading.Event()
    stream = _copy_stream(device) if device.type == "cuda" else None
    batches = list(batches)
    workers = _workers_for(reader, batches, ahead, device)

    def make(positions: np.ndarray) -> Batch:
        if stream is None:
            return _moved(reader.read(positions, cancel), device)
        with torch.cuda.stream(stream):
            if workers:
                return workers.read(positions, cancel)
            batch = _moved(reader.read(positions, cancel, pinned), device)
            finish_copies()
        return batch

    # A thread on object storage mostly waits, so there every batch in the making has one.
    threads = min(ahead, _cores(), _MOST_THREADS) if reader.store.storage.local else ahead
    torch.get_num_threads()  # fixes this thread's count before the pool's threads lower theirs
    pool = ThreadPoolExecutor(threads, "gffzarr-loader", torch.set_num_threads, (1,))
    remaining = iter(batches)
    try:
        # The first batch has the network to itself, so that it comes soon.
        pending: deque[Future[Batch]] = deque(pool.submit(make, p) for p in islice(remaining, 1))
        while pending:
            batch = pending.popleft().result()
            pending.extend(pool.submit(make, p) for p in islice(remaining, ahead - len(pending)))
            if stream is not None:
                for tensor in batch.values():
                    tensor.record_stream(torch.cuda.current_stream(stream.device))
            yield batch
    finally:
        cancel.set()
        pool.shutdown(cancel_futures=True)


def _moved(batch: Batch, device: Any) -> Batch:
    overlap = device.type == "cuda"
    return {name: tensor.to(device, non_blocking=overlap) for name, tensor in batch.items()}
