"""Reading the YAML files that users write: recipes and settings."""

from collections.abc import Mapping
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from gffzarr.errors import InputError, one_line

MAX_BYTES = 2**20
# An alias can hold itself, or repeat a list until it fills memory.
MAX_DEPTH, MAX_VALUES = 20, 200_000


def read_yaml(path: Path, typed: bool = False) -> dict[str, Any]:
    """Unless `typed`, scalars stay text for a model to read: YAML takes the id 0123 for 83."""
    visits = count()

    def plain(node: yaml.Node, depth: int = 0) -> Any:
        if next(visits) > MAX_VALUES:
            raise ValueError(f"it holds over {MAX_VALUES:,} values")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value.strip()
        if depth > MAX_DEPTH:
            raise ValueError(f"line {node.start_mark.line + 1} is nested too deeply")
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, depth + 1) for item in node.value]
        pairs: dict[str, Any] = {}
        for key, value in node.value:
            if str(key.value) in pairs:
                raise ValueError(f"line {key.start_mark.line + 1} repeats `{key.value}`")
            pairs[str(key.value)] = plain(value, depth + 1)
        return {key: value for key, value in pairs.items() if value is not None}

    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is over 1 MB")
        root = yaml.compose(data := path.read_bytes(), yaml.SafeLoader)
        if root is None and typed:
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise ValueError("it must hold lines of `key: value`")
        values = plain(root)
        return yaml.safe_load(data) if typed else values
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"Cannot read {path}, line {line}: {error.problem}.") from None
    except RecursionError:
        raise InputError(f"Cannot read {path}: it is nested too deeply.") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path}: {one_line(error)}.") from None


def with_folder(source: Mapping[str, Any] | str | PathLike[str]) -> tuple[Mapping[str, Any], Path]:
    """A recipe's values, from a file or as given, and the folder that its paths are relative to."""
    if isinstance(source, Mapping):
        return source, Path.cwd()
    path = Path(source).expanduser()
    return read_yaml(path), path.absolute().parent
