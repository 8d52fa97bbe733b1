"""Checksums of the code of a user's model, by which a run notices that the code has changed.

They cover the classes of the model's parts, and the functions, classes and plain constants that
those name. So comments, layout and other models in the same file do not count. Libraries are left
out, as is code whose source Python cannot find.
"""

import ast
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import nn

from gffzarr.store import digest

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def code_digests(model: nn.Module, path: str) -> dict[str, str]:
    """Checksums of the code that a model is made of.

    By the name of each function and constant. `path` is the model's `package.module:name`.
    """
    module, _, name = path.partition(":")
    package = module.partition(".")[0]
    pending = [getattr(sys.modules.get(module), name, None), *map(type, model.modules())]
    found, seen = {}, set()
    while pending:
        owner = pending.pop()
        if id(owner) in seen or not _is_users(owner, package):
            continue
        seen.add(id(owner))
        pending += getattr(owner, "__bases__", ())
        for label, value in _contents(owner):
            if isinstance(value, FunctionType) and (source := _source(value)):
                found[label] = digest(source.encode())
                for used, target in _named_by(value):
                    pending.append(target)
                    if _is_constant(target):
                        found[used] = digest(repr(target).encode())
            elif _is_constant(value):
                found[label] = digest(repr(value).encode())
    return found


def _is_users(value: Any, package: str) -> bool:
    """True for a class or function at the top of a module of `package`, or of no library."""
    if not isinstance(value, type | FunctionType):
        return False
    module = sys.modules.get(value.__module__)
    top = str(value.__module__).partition(".")[0]
    if top in ("gffzarr", "torch", *sys.stdlib_module_names) and top != package:
        return False
    installed = (getattr(module, "__file__", None) or "").startswith(_LIBRARIES)
    return getattr(module, value.__name__, None) is value and (top == package or not installed)


def _contents(owner: Any) -> Iterator[tuple[str, Any]]:
    """A function itself, or a class's methods and attributes, without their decorators."""
    label = f"{owner.__module__}.{owner.__name__}"
    if not isinstance(owner, type):
        yield label, inspect.unwrap(owner)
        return
    for name, value in vars(owner).items():
        value = inspect.unwrap(getattr(value, "fget", value))
        if isinstance(value, FunctionType) or not name.startswith("_"):
            yield f"{label}.{name}", value


@cache
def _source(function: FunctionType) -> str | None:
    """A function's source code, in a form to compare.

    Without comments, docstrings or layout. Read once: editing a file changes no loaded code.
    """
    try:
        text = inspect.getsource(function)
        # The condition lets a method keep its indentation.
        tree = ast.parse(f"if True:\n{text}" if text[0].isspace() else text)
    except (OSError, SyntaxError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(tree)


def _named_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals that a function names, also as attributes of a module, as in `blocks.up`."""
    names = set(_names(function.__code__))
    for name in names & function.__globals__.keys():
        value = function.__globals__[name]
        if isinstance(value, ModuleType):
            members = ((n, vars(value)[n]) for n in names & vars(value).keys())
            yield from ((n, member) for n, member in members if callable(member))
        # A script's own variables, such as its fold, differ from one call to the next.
        elif callable(value) or name.isupper() or function.__module__ != "__main__":
            yield f"{function.__module__}.{name}", value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str)
