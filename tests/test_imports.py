"""The package's modules import each other in no circle, not even lazily or for types."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_there_is_no_circle_of_imports():
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("estcli/**/*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}

    def imported(path):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                yield f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in paths else node.module

    order = TopologicalSorter({name: set(imported(path)) for name, path in paths.items()}).static_order()
    assert set(order) >= paths.keys()
