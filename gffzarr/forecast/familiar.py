"""Refusing inputs that are far from all that a run was trained on, as wrong units make them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gffzarr.errors import InputError
from gffzarr.schema import LAYERS
from gffzarr.store import IMPOSSIBLE, Context, CubeReader
from gffzarr.training import Run

# A cyclone's wettest day is some 40 deviations of daily rain above the mean, and an ordinary wet
# day in millimetres, taken for metres, is several hundred.
MAX_DEVIATIONS = 100
# A smaller share of a band may be anything, as a ship is in radar.
STRAY_SHARE = 0.01
# These rightly differ by orders of magnitude from one river to the next.
_UNBOUNDED = ("hydroatlas", "glofas")
_SAMPLED_TILES = 32
_REMEDY = "Check the units that its files declare. If they are right, use `extrapolate=True`."


def check_familiar(
    runs: Sequence[Run], cube: CubeReader, weathers: Sequence[Mapping[str, Context]]
) -> None:
    """Compare the cube, and the weather of each member, with each run's mean and deviation."""
    for name, context in weathers[0].items():
        impossible = cube.record(name).attributes.get(IMPOSSIBLE, 0)
        if impossible > STRAY_SHARE * context.values[0].size:
            raise InputError(
                f"{impossible:,} values of {name} are physically impossible, as rain is when "
                f"millimetres are read as metres. {_REMEDY}"
            )
    for name, band, values in _samples(cube, weathers):
        if not len(values := values[np.isfinite(values)]):
            continue
        edges = np.quantile(values, [STRAY_SHARE, 1 - STRAY_SHARE])
        for run in runs:
            known = run.record["normalisation"].get(name, {}).get(band)
            # A run without statistics records a mean of 0 and a deviation of 1.
            if known is None or known == {"mean": 0, "std": 1}:
                continue
            furthest = max(edges, key=lambda edge: abs(edge - known["mean"]))
            if abs(furthest - known["mean"]) > MAX_DEVIATIONS * known["std"]:
                raise InputError(
                    f"{name} has {band} of {furthest:.3g} {LAYERS[name].units[band]}, far outside "
                    f"the {known['mean']:.3g} ± {known['std']:.3g} that the run was trained on. "
                    + _REMEDY
                )


def _samples(
    cube: CubeReader, weathers: Sequence[Mapping[str, Context]]
) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each layer and band with its values. A fine layer gives tiles from all over the cube."""
    for name, record in cube.layers.items():
        layer = LAYERS[name]
        if layer.flags or name in _UNBOUNDED:
            continue
        if layer.scale == "daily":
            stacks = [weather[name].values for weather in weathers]
        elif layer.scale == "static":
            stacks = [cube.read_context(name).values]
        else:
            blocks = cube.stored_blocks(name)
            tiles = cube.read_windows(name, blocks[:: len(blocks) // _SAMPLED_TILES + 1])
            stacks = [np.stack(tiles, axis=1)] if tiles else []
        for stack in stacks:
            yield from ((name, band, one) for band, one in zip(record.bands, stack, strict=True))
