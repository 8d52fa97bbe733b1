"""Running independent tasks on Dask, and showing progress."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

from gffzarr.io.memory import reusing_memory
from gffzarr.io.retry import cancelled_by

T = TypeVar("T")


def active_client() -> Any | None:
    """The current `distributed.Client`, without importing distributed to find out."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def run_tasks(
    tasks: Sequence[Callable[[], T]], on_done: Callable[[int], None] = lambda position: None
) -> list[T]:
    """Results in order, from the active cluster or else this machine's threads.

    `on_done` is called in the caller's thread with each finished task's position. A task may run
    twice if its worker is lost, so it must be idempotent.
    """
    if not tasks:
        return []
    name = f"gffzarr-{uuid4().hex}"
    keys = [(name, position) for position in range(len(tasks))]
    client, ended = active_client(), threading.Event()
    runner = partial(_on_thread, ended) if client is None else _on_worker
    graph = {key: (partial(runner, task),) for key, task in zip(keys, tasks, strict=True)}
    if client is None:
        from dask import config, system, threaded

        report = (None, None, None, lambda key, *_: on_done(key[1]), None)
        # Dask's shared pool would hang a process that is forked later.
        with ThreadPoolExecutor(config.get("num_workers", None) or system.CPU_COUNT) as pool:
            try:
                return list(threaded.get(graph, keys, pool=pool, callbacks=[report]))
            finally:
                ended.set()

    from distributed import as_completed

    results = {}
    for future, result in as_completed(client.get(graph, keys, sync=False), with_results=True):
        results[future.key] = result
        on_done(future.key[1])
    return [results[key] for key in keys]


def _on_thread(ended: threading.Event, task: Callable[[], T]) -> T:
    with cancelled_by(ended):
        return task()


def _on_worker(task: Callable[[], T]) -> T:
    with reusing_memory():
        return task()


@contextmanager
def progress_bar(label: str, total: float, show: bool = True) -> Iterator[Callable[[float], None]]:
    """A bar on standard error; yields the function that advances it."""
    if not show:
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as progress:
        task = progress.add_task(escape(label), total=total)
        yield lambda amount: progress.advance(task, amount)
        progress.update(task, completed=total)


def workers_see(path: str) -> bool:
    """Whether a local path exists for every worker too; a hub's workers share no disk."""
    client = active_client()
    return client is None or all(client.run(os.path.exists, path).values())
