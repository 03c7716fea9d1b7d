"""Imports run one way, in the order that the manual gives."""

import ast
from pathlib import Path

import panewise

ORDER = """cli api dashboard sql engines runtime connectors planner plan operators state expr windows columns kernels
    disk notices errors immutable"""


def test_a_folder_imports_only_those_below_it():
    package, order = Path(panewise.__file__).parent, ORDER.split()
    upward = [
        f"{path.relative_to(package)} imports {node.module}"
        for folder in order
        for path in (package / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom)
        and node.module.startswith("panewise.")
        and order.index(node.module.split(".")[1]) < order.index(folder)
    ]
    assert not upward
    assert {path.parent.name for path in package.glob("*/__init__.py")} <= set(order)
