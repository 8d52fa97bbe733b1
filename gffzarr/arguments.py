"""Telling whether an argument is of the kind that its annotation asks for, in plain words."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from inspect import Parameter
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Protocol, Union, get_args, get_origin


class Kind(NamedTuple):
    """What a message calls a type, and a test that also accepts NumPy's and pandas's forms."""

    name: str
    accepts: Callable[[Any], bool]


SWITCH = Kind("True or False", lambda value: not isinstance(value, Iterable))
LIST = Kind("a list", lambda value: isinstance(value, Iterable) and not isinstance(value, str))
FUNCTION = Kind("a function", callable)
NOTHING = Kind("None", lambda value: value is None)
_ANYTHING = Kind("anything", lambda value: True)
_KINDS = {
    NoneType: NOTHING,
    bool: SWITCH,
    int: Kind("a whole number", lambda value: hasattr(value, "__index__")),
    float: Kind("a number", lambda value: isinstance(value, Real)),
    str: Kind("a string", lambda value: isinstance(value, str)),
    os.PathLike: Kind("a path", lambda value: isinstance(value, os.PathLike)),
    Mapping: Kind("a dict", lambda value: isinstance(value, Mapping)),
    Callable: FUNCTION,
}


def kinds_of(annotation: Any) -> list[Kind]:
    """The kinds that an annotation allows. Those of a list's or a dict's items are not told."""
    origin = get_origin(annotation) or annotation
    if origin in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in kinds_of(member)]
    if origin in (Any, Annotated, Parameter.empty) or not isinstance(origin, type):
        return [_ANYTHING]
    if origin in _KINDS:
        return [_KINDS[origin]]
    if origin in (list, tuple, Sequence, Collection, Iterable):
        return [LIST]
    if Protocol in origin.__bases__:
        return [_ANYTHING]
    name = "an open store" if origin.__name__ == "Snapshot" else f"a {origin.__name__}"
    return [Kind(name, lambda value: isinstance(value, origin))]


def fails_late(value: Any, kinds: list[Kind]) -> bool:
    """True if a wrong `value` would go unnoticed at first.

    A string passes for a list of its letters or for True, and a function is called only later.
    """
    asked = set(kinds) - {NOTHING}
    return asked == {FUNCTION} or (isinstance(value, str) and asked <= {LIST, SWITCH})


def mismatch(name: str, value: Any, kinds: list[Kind]) -> str | None:
    """A sentence that says why `value` is of none of `kinds`, or None if it is of one."""
    if any(kind.accepts(value) for kind in kinds):
        return None
    wanted = " or ".join(dict.fromkeys(kind.name for kind in kinds if kind is not NOTHING))
    if isinstance(value, str):
        # The string is not shown, as it may be a URL with a password.
        found = "one string" if LIST in kinds else "a string"
    elif value is None or isinstance(value, Real):
        found = str(value)
    else:
        found = f"a value of type {type(value).__name__}"
    return f"`{name}=` takes {wanted}, not {found}."
