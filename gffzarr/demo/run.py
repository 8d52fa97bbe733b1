"""`gffzarr demo`: invent a release, ingest it, train, predict, score, draw and forecast."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import gffzarr
from gffzarr.demo.event import invent_event
from gffzarr.demo.figure import save_figure
from gffzarr.demo.world import invent_release
from gffzarr.forecast import assess, forecast

NOTICE = "All of this data is INVENTED. The scores say nothing about real floods."
# Small enough to train on two cores in well under a minute.
MODELS: dict[str, dict[str, Any]] = {
    "logistic": {"epochs": 4, "learning_rate": 0.1},
    "utae": {
        "sizes": {"width": 16, "context_width": 16, "stride": 4, "padding": "zeros"},
        "window_cells": 8,
        "days": 10,
        "epochs": 12,
        "learning_rate": 0.01,
        "learning_rate_decay": 0.85,
    },
}


def run_demo(
    folder: Path, say: Callable[[str], None], rois: int = 60, epochs: int | None = None
) -> None:
    """Everything goes in `folder`. A second run takes up what the first finished."""
    say(f"{NOTICE}\n\nInventing {rois} floods in {folder / 'release'}")
    invent_release(folder / "release", rois=rois, tiles=4)
    say(str(gffzarr.ingest.ingest(folder / "release", folder / "store")))
    store = gffzarr.open(folder / "store")
    predictions = {name: folder / "predictions" / name for name in MODELS}
    for name, settings in MODELS.items():
        say(f"\nTraining {name}")
        settings = {**settings, "batch_size": 8, "epochs": epochs or settings["epochs"]}
        run = gffzarr.train(store, folder / "runs" / name, model=name, progress=True, **settings)
        gffzarr.predict(run, store, predictions[name], overwrite=True)
    for name, place in predictions.items():
        say(f"\n{name}\n{gffzarr.evaluate(store, place)}")
    figure = folder / "invented-predictions.png"
    save_figure(store, predictions, figure)
    say(f"\nOnly U-TAE sees the weather. Its predictions are drawn in {figure}")

    say(f"\nForecasting a week of a new flood from the files in {folder / 'event'}")
    say("Its invented weather forecast is perfect, and three rain factors give the spread.")
    event, out = invent_event(folder / "event"), folder / "forecast"
    result = forecast(folder / "runs" / "utae", out, overwrite=True, **event.request)
    say(str(replace(result, files=())))
    say(f"\nAgainst the invented flood:\n{assess(out, event.observed, day=result.until)}")
    say(f"\n{NOTICE}\nOpen the forecast in a browser: {(out / 'map.html').absolute()}")
