"""A user's whole module as a pickle, which is how `save_run` keeps a model that it cannot build.

Classes that can be imported are kept by name. Those of a notebook or script are kept whole, so the
run works from the command line too.
"""

import hashlib
import io
import os
import pickle
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, Self

import cloudpickle
import torch
from torch import Tensor, nn

from gffzarr.errors import InputError, StoreError, one_line
from gffzarr.io import Storage
from gffzarr.schema import SampleSpec
from gffzarr.store import Snapshot
from gffzarr.stream import Loader

PYTHON = "{}.{}".format(*sys.version_info)
# Loading a pickle runs whatever it holds, but this process may trust those that it made.
_made_here: set[bytes] = set()


class SavedModel(nn.Module):
    """A user's `module`, which gets the batches of `spec` as the loader gives them."""

    def __init__(self, module: nn.Module, spec: SampleSpec) -> None:
        super().__init__()
        self.module, self.spec = module, spec

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        return self.module(batch)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A Lightning module learns its device only from a call of its own `to`."""
        self.module.to(*args, **kwargs)
        return self


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        # A module may name a store that it was trained from, and a store holds credentials.
        if isinstance(obj, Storage | Snapshot | Loader):
            return type(None), ()
        reduced = super().reducer_override(obj)
        if isinstance(reduced, tuple) and reduced[0].__name__ == "_make_skeleton_class":
            # With its tracking id, loading would rewrite the user's own class, and freeze the
            # globals that its methods see.
            make, (*definition, _tracking_id, extra), *state = reduced
            return make, (*definition, None, extra), *state
        return reduced


def dumps(module: nn.Module) -> bytes:
    buffer, pickler = io.BytesIO(), SimpleNamespace(__name__="pickle", Pickler=_Pickler)
    try:
        torch.save(module, buffer, pickle_module=pickler)
    except (pickle.PicklingError, AttributeError, RuntimeError, TypeError) as error:
        raise InputError(
            f"The module cannot be saved: {one_line(error)}. Remove that attribute, or save only "
            "the network inside it."
        ) from error
    _made_here.add(hashlib.sha256(buffer.getvalue()).digest())
    return buffer.getvalue()


def was_made_here(data: bytes) -> bool:
    return hashlib.sha256(data).digest() in _made_here


def loads(data: bytes, python: str, name: str) -> nn.Module:
    """Unpickle a module that `save_run` kept.

    `python` is the version that made the pickle, and `name` its place, for errors.
    """
    if python != PYTHON and b"_make_function" in data:
        raise InputError(
            f"{name} holds code compiled by Python {python}, and this is {PYTHON}. Use that "
            "version, or define the model in a module that can be imported and save it again."
        )
    # Unlike `python`, an installed command does not look in the working folder.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{name} needs code that cannot be imported: {one_line(error)}. Install it, or work "
            "in its folder."
        ) from error
    except (pickle.UnpicklingError, EOFError, RuntimeError) as error:
        raise StoreError(f"{name} is damaged. Restore it, or save the run again.") from error
