"""Fixtures that call the command line in this process."""

import json
import os
import signal
import textwrap

import pytest
from click.testing import CliRunner

from estcli.cli import BLAS_THREADS
from estcli.cli.commands import estcli

os.environ.update(dict.fromkeys(BLAS_THREADS, "1"))  # as the command does, and before anything imports NumPy
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children


@pytest.fixture
def cli(monkeypatch):
    """`cli("map", path, "--level", 0.9)` gives click's result: `stdout`, `stderr` and `exit_code`."""
    monkeypatch.setenv("ESTCLI_DEBUG", "1")  # a fault in estcli fails the test with its traceback
    for name in ("GITHUB_ACTIONS", "GITHUB_WORKSPACE", "GITHUB_STEP_SUMMARY", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)

    def cli(*arguments, stdin=None, columns=80):
        words = [str(argument) for argument in arguments]
        return CliRunner().invoke(estcli, words, stdin, {"COLUMNS": str(columns)}, catch_exceptions=False)

    return cli


@pytest.fixture
def write_spec(tmp_path):
    """`write_spec(text)` saves a spec in `tmp_path`, less its indentation, and gives its path."""

    def write_spec(text, name="spec.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return write_spec


@pytest.fixture
def run(cli, write_spec):
    """`run("mmse", text, "--level", 0.9)` gives the JSON object, or a list of them for a sweep."""

    def run(command, text, *arguments):
        lines = cli(command, write_spec(text), "--format", "json", *arguments).stdout.splitlines()
        return [json.loads(line) for line in lines] if "--sweep" in arguments else json.loads(*lines)

    return run
