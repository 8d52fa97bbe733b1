"""Training on one GPU: the loader alone, each model alone, and both together.

python -m benchmarks.gpu [STORE] [--models utae,lstm] [--steps 300] [--train EPOCHS]

Without STORE it makes an invented one, which needs GDAL. `--train` also trains each model on fold
0 with `gffzarr.train`, and predicts its test split. `--models=` times the loader alone.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count, islice, repeat
from typing import Any

import torch
from torch import Tensor, nn

import gffzarr
from benchmarks.common import wide_store
from benchmarks.plain import plain_form
from gffzarr import models
from gffzarr.cli.options import parse_storage_options
from gffzarr.store import Snapshot
from gffzarr.training.monitor import Meter
from gffzarr.training.ranks import Ranks
from gffzarr.training.runtime import Runtime
from gffzarr.training.settings import Settings
from gffzarr.training.stepping import COMPILE_FROM_STEPS, Stepper

Batch = Mapping[str, Tensor]
GPU = torch.device("cuda", 0)
BATCH_SIZE = Settings.load().batch_size
# Enough to compile, and to meet nearly every ROI and so fetch its context.
_WARM_STEPS = 60


def endless(store: Snapshot, **options: Any) -> Iterator[Batch]:
    """Shuffled, full batches."""
    loader = gffzarr.loader(store, batch_size=BATCH_SIZE, device=GPU, **options)
    for epoch in count():
        loader.set_epoch(epoch)
        yield from (batch for batch in loader if len(batch["index"]) == BATCH_SIZE)


def measure(
    label: str, step: Callable[[Batch], Any], batches: Iterable[Batch], steps: int
) -> float:
    """Print a row, and give the seconds a step."""
    batches, start = iter(batches), time.perf_counter()
    for batch in islice(batches, min(steps, _WARM_STEPS)):
        step(batch)
    torch.cuda.synchronize()
    warming, meter = time.perf_counter() - start, Meter(GPU)
    for batch in meter.watch(islice(batches, steps)):
        step(batch)
    torch.cuda.synchronize()
    rates = meter.rates()
    seconds = BATCH_SIZE / rates["samples_per_second"]
    print(
        f"| {label} | {1000 * seconds:.1f} | {rates['samples_per_second']:,.0f} "
        f"| {rates['data_wait']:.1%} | {warming:.0f} |",
        flush=True,
    )
    return seconds


def check_batches(store: Snapshot, steps: int = 40) -> None:
    """Some batches are kept, and others dropped while the GPU has yet to read them."""
    busy, seen = torch.randn(8192, 8192, device=GPU), []
    tiles = store.select(0, "train")
    for step, batch in enumerate(islice(gffzarr.loader(store, tiles=tiles, device=GPU), steps)):
        for _ in range(3):
            busy @ busy
        seen.append(batch if step % 2 else {name: each.clone() for name, each in batch.items()})
    for found, expected in zip(seen, gffzarr.loader(store, tiles=tiles), strict=False):
        # A GPU cuts the context itself, and may round the last bit otherwise.
        for name, values in expected.items():
            scale = float(values.nan_to_num().abs().max())
            torch.testing.assert_close(
                found[name].cpu(), values, rtol=0, atol=1e-6 * scale, equal_nan=True
            )
    print(f"{len(seen)} batches of {len(tiles)} tiles are the same on a busy GPU as on the CPU.")


def stepper_of(name: str, model: nn.Module, **changes: Any) -> Stepper:
    """As `gffzarr train` sets it up for a run of the paper's length."""
    settings = Settings.load(model=name, **changes)
    runtime = Runtime.choose(GPU, settings.precision)
    return Stepper(model, settings, runtime, Ranks(), COMPILE_FROM_STEPS)


def time_model(name: str, store: Snapshot, steps: int) -> dict[str, float]:
    torch.manual_seed(0)
    model = models.build(name, statistics=store.statistics(0))
    few = store.select(0, "train").head(BATCH_SIZE)
    one = repeat(next(endless(store, spec=model.spec, tiles=few)))
    forms = {}
    if name == "utae":
        forms["plain float32"] = stepper_of(
            name, plain_form(model), precision="float32", compile=False
        )
    if name in models.BACKBONES:
        forms["not compiled"] = stepper_of(name, model, compile=False)
    seconds = {}
    for form, stepper in forms.items():
        with stepper.tuned():
            seconds[form] = measure(f"{name} alone, {form}", stepper.train, one, 5 + steps // 10)
    stepper = stepper_of(name, model)
    with stepper.tuned():
        seconds["tuned"] = measure(f"{name} alone", stepper.train, one, 5 + steps // 3)
        measure(f"{name} with the loader", stepper.train, endless(store, spec=model.spec), steps)
    return seconds


def train_and_predict(name: str, store: Snapshot, epochs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = gffzarr.train(store, f"{folder}/run", model=name, epochs=epochs, device="cuda")
        print(f"\n{name}\n{run.history.to_string()}", flush=True)
        covered = gffzarr.predict(run, store, f"{folder}/out", device="cuda")
        print(f"Predicted {covered['tiles']} tiles.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", nargs="?")
    parser.add_argument("--models", default=",".join(models.NAMES))
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--train", type=int, metavar="EPOCHS")
    parser.add_argument("--storage-option", action="append", metavar="KEY=VALUE")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "torch finds no GPU. For the CPU, run python -m benchmarks.steps.\n")
    names = [name for name in options.models.split(",") if name]
    location = options.store or wide_store(300)
    store = Snapshot.open(location, parse_storage_options(options.storage_option))
    print(f"{torch.cuda.get_device_name(GPU)}, torch {torch.__version__}, batches of {BATCH_SIZE}")
    torch.set_float32_matmul_precision("high")
    check_batches(store)
    torch.set_float32_matmul_precision("highest")
    print(
        "\n| | ms a step | Samples/s | GPU waits for data | Warming up, s |\n|---|---|---|---|---|"
    )
    measure("Loader alone", lambda batch: None, endless(store), options.steps)
    seconds = {name: time_model(name, store, options.steps) for name in names}
    if utae := seconds.get("utae"):
        ratio = utae["plain float32"] / utae["tuned"]
        print(f"\nThe tuned U-TAE step is {ratio:.2f} times as fast as the plain one.")
    for name in names if options.train else ():
        train_and_predict(name, store, options.train)


if __name__ == "__main__":
    main()
