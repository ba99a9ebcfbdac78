"""Time the first example beside a bare import of what it can't do without.

    start_up.py [COMMAND] [--runs N]

Whole processes, in turn, medians of wall time. Exits 0 when the ratio meets its target.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "specs/basics/first-success.yaml"
BARE = [sys.executable, "-c", "import numpy, click, yaml, rich.table"]
TARGET = 1.1


def seconds(call: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(call, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="?", default="map")
    parser.add_argument("--runs", type=int, default=15)
    args = parser.parse_args()
    ours = [str(Path(sys.executable).with_name("estcli")), args.command, str(EXAMPLE)]
    pairs = [(seconds(ours), seconds(BARE)) for _ in range(args.runs + 1)][1:]
    own, bare = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio = statistics.median(a / b for a, b in pairs)
    print(f"estcli {args.command} {own:.3f} s   bare import {bare:.3f} s   {ratio:.2f} times (target {TARGET:g})")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
