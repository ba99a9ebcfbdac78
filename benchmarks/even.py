"""Time every problem in problems.py through tables, JSON and a folder, then at a large size and ten times that.

    even.py [TEXT ...]      only the problems whose names hold one of these texts

Whole processes, in seconds of wall time, one run each. A problem that isn't solved shows its exit code.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from problems import PROBLEMS, Problem

ESTCLI = Path(sys.executable).with_name("estcli")
COPIES = 10  # specs in the folder


def write(problem: Problem, n: int, path: Path, seed: int = 1) -> Path:
    text = f"let: {{n: {n}}}\n{problem.spec}\n"
    if problem.data:
        columns = problem.data(np.random.default_rng(seed), n)
        table, file = np.column_stack(list(columns.values())), path.with_suffix(".csv")
        np.savetxt(file, table, fmt="%.9g", delimiter=",", header=",".join(columns), comments="")
        text += f"data: {file.name}\n"
    path.write_text(text)
    return path


def timed(problem: Problem, n: int, path: Path, *options: str) -> str:
    call = [ESTCLI, *problem.call.replace(":N", f":{n}").split(), path, *options]
    started = time.perf_counter()
    code = subprocess.run(call, capture_output=True, check=False).returncode
    return f"{time.perf_counter() - started:.2f}" + (f" (exit {code})" if code else "")


def row(problem: Problem, folder: Path) -> list[str]:
    small, large = problem.sizes
    (folder / "many").mkdir()
    specs = [write(problem, small, folder / "many" / f"{i}.yaml", i) for i in range(COPIES)]
    cells = [str(small), timed(problem, small, specs[1]), timed(problem, small, specs[1], "--format", "json")]
    cells += [timed(problem, small, folder / "many"), f"{large:,}"]
    return cells + [timed(problem, n, write(problem, n, folder / "large.yaml")) for n in (large, 10 * large)]


def main() -> None:
    print(f"| problem | command | n | table | JSON | folder of {COPIES} | large n | table | at 10 n |")
    print("| --- " * 9 + "|")
    for name, problem in PROBLEMS.items():
        if any(text in name for text in sys.argv[1:] or [""]):
            with tempfile.TemporaryDirectory() as scratch:
                cells = [name, f"`{problem.call.split()[0]}`", *row(problem, Path(scratch))]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
