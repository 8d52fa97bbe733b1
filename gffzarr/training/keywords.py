"""`train`, which spells out each setting as a keyword."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gffzarr.errors import checks_keywords
from gffzarr.io import Location
from gffzarr.store import Snapshot
from gffzarr.training.fitting import fit_run
from gffzarr.training.monitor import Logger
from gffzarr.training.run import Run
from gffzarr.training.settings import UNSET, Settings, SettingsSource, given_settings


@checks_keywords
def train(
    store: Location | Snapshot,
    run: Location,
    settings: SettingsSource = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
    log: Logger | str | None = None,
    model: str = UNSET,
    sizes: Mapping[str, Any] = UNSET,
    init_from: Location | Run | None = UNSET,
    inputs: Sequence[str] = UNSET,
    bands: Mapping[str, Sequence[str]] = UNSET,
    scaling: Mapping[str, str] = UNSET,
    window_degrees: float = UNSET,
    window_cells: int = UNSET,
    days: int = UNSET,
    issue_days_before: int = UNSET,
    size: int | tuple[int, int] = UNSET,
    overlap: int | tuple[int, int] = UNSET,
    shift: int = UNSET,
    fold: int = UNSET,
    label_sources: Sequence[str] | None = UNSET,
    include_built: bool = UNSET,
    skip_incomplete: bool = UNSET,
    oversample_flooded: float = UNSET,
    block_tiles: int = UNSET,
    augment: Sequence[str] = UNSET,
    seed: int = UNSET,
    epochs: int = UNSET,
    batch_size: int = UNSET,
    accumulate: int = UNSET,
    loss: str | Callable[..., Any] = UNSET,
    loss_options: Mapping[str, Any] = UNSET,
    class_weights: Sequence[float] = UNSET,
    optimizer: str | Callable[..., Any] = UNSET,
    optimizer_options: Mapping[str, Any] = UNSET,
    learning_rate: float = UNSET,
    weight_decay: float = UNSET,
    clip_norm: float | None = UNSET,
    scheduler: str | Callable[..., Any] = UNSET,
    scheduler_options: Mapping[str, Any] = UNSET,
    scheduler_interval: str = UNSET,
    learning_rate_decay: float = UNSET,
    keep: str = UNSET,
    validation_batches: int | None = UNSET,
    device: str = UNSET,
    precision: str = UNSET,
    compile: bool | str = UNSET,
    checkpoint_steps: int = UNSET,
    cache_dir: Location | None = UNSET,
) -> Run:
    """Train and calibrate a model on a fold. A rerun carries on from a stop.

    The keywords from `model` on each override one of `settings`; the defaults named here are the
    paper's. Under `torchrun`, or in a process group, the processes share each batch.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.
    run : str or path
        The folder or URL in which to keep the weights, the settings and the history.
    settings
        A `Settings`, a dict, a YAML file, or the name of a recipe such as "recommended".
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.
    progress : bool
        Whether to show progress.
    log : optional
        A function ``log(scalars, step)``, or its import path, which is given all that goes to
        TensorBoard.
    model : str
        One of `gffzarr.models.NAMES`, or ``package.module:factory``. By default "utae".
    sizes : dict
        The model's own sizes, such as ``{"width": 32}``.
    init_from : str or path or Run, optional
        A run to fine-tune, or its folder.
    inputs : list of str
        The layers that the model reads.
    bands : dict
        The bands of some inputs, such as ``{"s1": ["VV"]}``.
    scaling : dict
        Another scale for some inputs, such as ``{"s1": "db"}``.
    window_degrees, window_cells
        The side of the context window, by default 1.6 degrees in 32 cells.
    days : int
        The days of weather, ending on the event's day. By default 20.
    issue_days_before : int
        Hide what happened in this many days before the event. By default 0.
    size, overlap
        Train on windows of this size and overlap, in pixels. By default, on the tiles.
    shift : int
        Move each sample by up to this many pixels, anew in each epoch.
    fold : int
        Which fold to train on, from 0 to 4. By default 0.
    label_sources : list of str, optional
        Use only the ROIs whose labels come from these sources.
    include_built : bool
        Let ROIs from outside the release into folds.
    skip_incomplete : bool
        Leave out ROIs that lack a layer, which are otherwise an error.
    oversample_flooded : float
        How many times an epoch draws each tile that is over 5% flood.
    block_tiles : int
        How many adjacent tiles are fetched together. 1 gives a full permutation.
    augment : list of str
        The names of random changes to make to each training sample.
    seed : int
        Decides the first weights and the order of the samples. By default 0.
    epochs : int
        How many passes to make over the training split. By default 10.
    batch_size : int
        How many samples the model is given at a time. By default 16.
    accumulate : int
        How many batches make one step of the optimizer. By default 1.
    loss, loss_options
        The loss, as a name, an import path or a callable, and its keywords. By default
        "cross_entropy".
    class_weights : list of float
        The weights of background and of water in the loss. By default 0.5 and 5.
    optimizer, optimizer_options
        The optimizer, given like the loss, and its keywords. By default "adamw".
    learning_rate, weight_decay
        The optimizer's, by default 0.001 and 0.
    clip_norm : float, optional
        Clip the gradients to this norm.
    scheduler, scheduler_options
        The schedule of the learning rate, given like the loss, and its keywords. By default
        "exponential".
    scheduler_interval : str
        Whether the schedule advances at each "step" or each "epoch".
    learning_rate_decay : float
        The exponential schedule's factor. By default 0.8.
    keep : str
        Which epoch's weights to keep: "best" by validation loss, best by "f1", or "last".
    validation_batches : int, optional
        Validate on at most this many batches.
    device : str
        "cpu", "cuda" or "cuda:N". "auto" is a GPU if there is one.
    precision : str
        "float32" or "bfloat16". "auto" is bfloat16 on a GPU that has it.
    compile : bool or str
        Whether to use `torch.compile`: True, False or "auto".
    checkpoint_steps : int
        How many steps pass between checkpoints. By default 500.
    cache_dir : str or path, optional
        A local folder in which to keep the chunks of a remote store.

    Returns
    -------
    Run
        The finished run, for `predict` and `forecast`. Its `history` has a row for each epoch.

    Examples
    --------
    >>> trained = gffzarr.train(store, "my-run", model="logistic", inputs=["hand"], epochs=2)
    >>> trained.history.index.tolist()
    [1, 2]
    """
    settings = Settings.load(settings, **given_settings(locals()))
    return fit_run(store, run, settings, storage_options, progress, log)
