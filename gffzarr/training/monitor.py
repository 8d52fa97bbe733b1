"""Watching a run: its speed, its progress bar and its TensorBoard log."""

import io
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from rich.console import Console
from rich.progress import Progress, TextColumn
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor

from gffzarr.io import Storage

Batch = Mapping[str, Tensor]
# Called with scalars by name and the step, as `wandb.log` and `mlflow.log_metrics` are.
Logger = Callable[[dict[str, float], int], object]


class Meter:
    """Samples a second, and the share of that time for which the device waited for a batch.

    A GPU works behind the host, so there the wait is the time between two events in its queue.
    """

    def __init__(self, device: torch.device, ranks: int = 1) -> None:
        self._on_gpu, self._ranks = device.type == "cuda", ranks
        self._gaps: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()
        self._samples, self._waiting, self._start = 0, 0.0, time.perf_counter()

    def watch(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        stop = self._begin_wait()
        for batch in batches:
            stop()
            yield batch
            self._samples += len(batch["index"]) * self._ranks
            stop = self._begin_wait()

    def _begin_wait(self) -> Callable[[], None]:
        asked, event = time.perf_counter(), _mark() if self._on_gpu else None

        def stop() -> None:
            if event is None:
                self._waiting += time.perf_counter() - asked
            else:
                self._gaps.append((event, _mark()))

        return stop

    def rates(self) -> dict[str, float]:
        """The speeds so far. This never makes the host wait for the GPU."""
        while self._gaps and self._gaps[0][1].query():
            asked, given = self._gaps.popleft()
            self._waiting += asked.elapsed_time(given) / 1000
        elapsed = time.perf_counter() - self._start
        return {"samples_per_second": self._samples / elapsed, "data_wait": self._waiting / elapsed}


def _mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def describe_speed(rates: Mapping[str, float]) -> str:
    return f"{rates['samples_per_second']:.1f} samples/s, {rates['data_wait']:.0%} waiting for data"


@contextmanager
def epoch_bar(label: str, done: int, total: int, show: bool) -> Iterator[Callable[[str], None]]:
    """A bar on a terminal; yields the function that counts a step and sets the text beside it."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[text]}"))
    hidden = not (show and console.is_terminal)
    with Progress(
        *columns, console=console, refresh_per_second=2, transient=True, disable=hidden
    ) as progress:
        task = progress.add_task(label, total=total, completed=done, text="")
        yield lambda text: progress.update(task, advance=1, text=text)


class TensorBoardLog:
    """Scalars, written as one whole event file at each save, since a bucket has no append.

    A file is named by the step that it follows, so a resumed run replaces the one that it repeats.
    """

    def __init__(self, storage: Storage, step: int) -> None:
        self._storage, self._since = storage, step
        self._events: list[Event] = []

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._events.append(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def flush(self, step: int) -> None:
        buffer = io.BytesIO()
        writer = RecordWriter(buffer)
        for event in (Event(wall_time=time.time(), file_version="brain.Event:2"), *self._events):
            writer.write(event.SerializeToString())
        self._storage.write(
            f"tensorboard/events.out.tfevents.{self._since:010d}", buffer.getvalue()
        )
        self._since, self._events = step, []
