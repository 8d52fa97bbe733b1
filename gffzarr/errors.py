"""Errors meant for users: one line with the cause and, where there is one, the remedy.

A message names an argument as Python spells it, in backticks: `overwrite=True`, `units='db'`, or
`scratch=` for any value. The command line shows its own flag in that place.
"""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from functools import wraps
from typing import ParamSpec, TypeVar

from gffzarr.arguments import fails_late, kinds_of, mismatch

P = ParamSpec("P")
T = TypeVar("T")


class GffError(Exception):
    """Base of every error that the command line prints without a traceback."""


class InputError(GffError, ValueError):
    """An argument, setting or source file cannot be used."""


class StoreError(GffError):
    """A store is missing, foreign or damaged."""


class MissingObject(StoreError, FileNotFoundError):
    """A place answered that an object does not exist."""


class Refused(StoreError, PermissionError):
    """A place refused the credentials."""


class Unreachable(GffError):
    """A server did not answer for as long as it was tried. That says nothing of what it holds."""


class DownloadError(GffError):
    """A provider did not deliver. `status` is the HTTP status, if it refused for good."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Damaged(StoreError):
    """An object is not as it was written."""


class RoiConflict(StoreError):
    """A store holds an ROI of this id that was made differently. `fact` says how."""

    def __init__(self, fact: str) -> None:
        super().__init__(fact)
        self.fact = fact

    def __str__(self) -> str:
        return f"{self.fact} Use `replace=True` to write it anew."


def some(names: Iterable[object], limit: int = 10) -> str:
    """The first `limit` names, and how many more there are."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 ROI" or "1,200 ROIs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def check_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    """Refuse the first name that is not known, suggesting the nearest one that is."""
    for name in names:
        if name not in known:
            nearest = get_close_matches(str(name), list(known), n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {some(known)}."
            raise InputError(f"Unknown {kind} {name!r}. {hint}")


def checks_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Have a public function answer an unknown keyword, or a value of the wrong type, in one line.

    A value that would be misread, such as a string in place of a list, is refused at once. Others
    are blamed only if the call fails, so whatever acts like the right type still works.
    """
    signature = inspect.signature(function)
    parameters = signature.parameters
    takes_any_keyword = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    kinds = {name: kinds_of(one.annotation) for name, one in parameters.items()}

    def check_types(given: Mapping[str, object]) -> None:
        for name, value in given.items():
            if reason := mismatch(name, value, kinds[name]):
                raise InputError(reason)

    @wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        if not takes_any_keyword:
            check_known("option", keywords, parameters)
        given = dict(zip(parameters, arguments, strict=False))
        given |= {name: value for name, value in keywords.items() if name in parameters}
        check_types({name: one for name, one in given.items() if fails_late(one, kinds[name])})
        try:
            return function(*arguments, **keywords)
        except (TypeError, AttributeError, LookupError, ValueError) as error:
            if not isinstance(error, GffError):
                check_types(given)
            raise

    return checked


@contextmanager
def needing_extra(extra: str = "sources") -> Iterator[None]:
    """Turn the failed import of an optional dependency into advice on how to install it."""
    try:
        yield
    except ImportError as error:
        remedy = f"In gffzarr's clone, run: pip install '.[{extra}]'"
        raise InputError(f"{error.name} is missing. {remedy}") from error


def one_line(error: BaseException) -> str:
    """An error's message on a single line, or its type when it has none."""
    return " ".join(str(error).split()) or type(error).__name__


def redact(text: object) -> str:
    """A URL or a message on one line, without passwords and query strings."""
    text = one_line(text) if isinstance(text, BaseException) else str(text)
    # A password may hold slashes, as AWS's secrets do. A colon before a port is no password.
    login = r"(?<=://)(?:[^/\s:]*:(?!\d+/)\S*|[^/\s]*)@"
    return re.sub(rf"{login}|(?<=\S)\?[^\s'\"]+", "", text)
