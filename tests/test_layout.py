"""What import-linter cannot check about the packages."""

import ast
from pathlib import Path

import gffzarr

ROOT = Path(gffzarr.__file__).parent


def test_other_packages_use_a_package_through_its_init():
    reaching_in = [
        f"{path.relative_to(ROOT)}: {node.module}"
        for path in ROOT.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom)
        and (parts := node.module.split("."))[0] == "gffzarr"
        and len(parts) > 2
        and parts[1] != path.relative_to(ROOT).parts[0]
    ]
    assert reaching_in == []
