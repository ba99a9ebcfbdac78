"""The `console` blocks of the README and of docs/ show what their commands print.

A page's blocks run in order, at 80 columns, in a folder that holds a copy of specs/. A command is `estcli ...` or
`cat FILE`. `...` alone on a line stands for any lines.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```console\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
PAGES = [
    page for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]


def essence(text):
    """The words, less what varies with the machine's arithmetic: rounding errors, and digits past the tenth."""
    text = re.sub(r"(?<![\d.])\d(\.\d{11,})?e-(9|1\d)\b", "tiny", text)
    text = re.sub(r"\d+\.\d{11,}", lambda number: f"{float(number[0]):.10g}", text)
    return " ".join(re.sub("─+", "─", text).split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(cli, page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "specs", tmp_path / "specs")
    monkeypatch.chdir(tmp_path)
    for command, shown in COMMAND.findall("".join(BLOCK.findall(page.read_text("utf-8")))):
        program, *arguments = shlex.split(command.replace("\\\n", " "), comments=True)
        assert program in ("estcli", "cat"), "other commands belong in `sh` blocks"
        printed = cli(*arguments).output if program == "estcli" else Path(*arguments).read_text("utf-8")
        parts = [re.escape(essence(part)) for part in re.split(r"(?m)^ *\.\.\.$", shown)]
        assert re.fullmatch(".*".join(parts), essence(printed)), f"$ {command}\n{printed}"
