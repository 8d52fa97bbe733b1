"""A loss, optimiser or scheduler that is chosen by name, by import path or as an object."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn

from gffzarr.errors import InputError, check_known, one_line
from gffzarr.models import is_import_path, resolve

_OBJECT = "object "


def describe_choice(choice: str | Callable[..., Any]) -> str:
    """The text that a run records. It is the same in every process, so a rerun can compare it."""
    return choice if isinstance(choice, str) else _OBJECT + _describe(choice)


def _describe(value: Any, depth: int = 0) -> str:
    """A function's or class's name, or an object's class and the options that it holds."""
    if value is None or isinstance(value, int | float | str):
        return repr(value)
    if isinstance(value, Tensor):
        return str(value.flatten()[:16].tolist())
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    if depth > 2:
        return type(value).__qualname__
    if isinstance(value, list | tuple):
        return f"[{', '.join(_describe(item, depth + 1) for item in value)}]"
    options = dict(getattr(value, "__dict__", {}))
    if isinstance(value, partial):
        options = value.keywords
    elif isinstance(value, nn.Module):
        options |= dict(value.named_buffers(recurse=False)) | dict(value.named_children())
        del options["training"]
    listed = (f"{k}={_describe(v, depth + 1)}" for k, v in sorted(options.items()) if k[0] != "_")
    maker = value.func if isinstance(value, partial) else type(value)
    return f"{_describe(maker, depth + 1)}({', '.join(listed)})"


def is_name(choice: str | Callable[..., Any]) -> bool:
    """True unless the choice is an import path, an object or the description of one."""
    return isinstance(choice, str) and not (is_import_path(choice) or choice.startswith(_OBJECT))


def find(kind: str, choice: str | Callable[..., Any], named: Mapping[str, Any]) -> Any:
    """What a choice stands for. `named` has keys in lower case, and names match in any case."""
    if not isinstance(choice, str):
        return choice
    if choice.startswith(_OBJECT):
        raise InputError(
            f"The {kind} was given as an {choice}, which a run does not keep. Give it again."
        )
    if is_import_path(choice):
        return resolve(choice, kind)
    check_known(kind, [choice.lower()], named)
    return named[choice.lower()]


def make(kind: str, factory: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Call a factory, and report options that it refuses as bad input."""
    try:
        return factory(*arguments, **options)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Cannot make the {kind}: {one_line(error).rstrip('.')}. Check {kind}_options."
        ) from error
