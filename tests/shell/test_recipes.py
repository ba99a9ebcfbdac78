"""The recipes pass their own `expect`, and the Python page shows what it prints."""

import doctest
import json
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
RECIPES = {part.partition("\n")[0]: part for part in (DOCS / "recipes.md").read_text("utf-8").split("\n## ")[1:]}


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_recipe(cli, write_spec, recipe):
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", recipe, re.MULTILINE | re.DOTALL))
    each = ["--each", write_spec(blocks["csv"], "rows.csv")] if "csv" in blocks else []
    done = cli("check", write_spec(blocks["yaml"]), *each, "--format", "json")
    assert done.exit_code == 0, done.stdout
    assert all(json.loads(line)["compared"] for line in done.stdout.splitlines())


def test_the_python_page():
    pytest.importorskip("pandas")
    failed, tried = doctest.testfile(str(DOCS / "python.md"), module_relative=False, encoding="utf-8")
    assert tried and not failed
