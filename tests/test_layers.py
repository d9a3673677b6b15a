"""Imports point one way, as the table in docs/architecture.md says."""

import ast
import re

from lib.workspace import PACKAGE

TABLE = (PACKAGE.parent / "docs" / "architecture.md").read_text(encoding="utf-8").partition("## Layers")[2]
ROWS = re.findall(r"^\| (`.*?) \|", TABLE, re.MULTILINE)
DEPTH = {part: depth for depth, row in enumerate(ROWS) for part in re.findall(r"`(\w+)/?`", row)}
# A script with no stack to talk to starts one.
EXCEPTIONS = {("events/workshop.py", "stack")}


def parts_imported_by(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [f"{prefix}{alias.name}".split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "lib")


def test_no_module_imports_from_a_layer_above_it():
    upward = {
        (path.as_posix(), imported)
        for path in (file.relative_to(PACKAGE) for file in PACKAGE.rglob("*.py"))
        for imported in parts_imported_by(PACKAGE / path)
        if DEPTH[imported] < DEPTH[path.parts[0].removesuffix(".py")]
    }
    assert upward == EXCEPTIONS
