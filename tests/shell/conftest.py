import os
import subprocess
import sys

import pytest

FIRST = """\
prior:
  x: {pdf: 2*x, support: [0, 1]}
likelihood:
  y: geometric(p=x)
observation:
  y: 3
"""


@pytest.fixture
def first():
    """With Y = y the posterior is Beta(3, y): MAP 2/(y + 1), ML 1/y, mean 3/(y + 3)."""
    return FIRST


@pytest.fixture
def start(tmp_path):
    """`start("map", path)` starts estcli in a process and a process group of its own."""
    started = []

    def start(*arguments, env=None, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        call = [sys.executable, "-m", "estcli", *map(str, arguments)]
        environment = os.environ | {"GITHUB_ACTIONS": "", "GITHUB_STEP_SUMMARY": ""} | (env or {})
        started.append(subprocess.Popen(call, cwd=tmp_path, env=environment, start_new_session=True, **streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
