"""Time this environment's `estcli` beside the script that a user would write instead.

    bench.py [WORKLOAD ...] [--seed N] [--runs N]

Whole processes, in turn, medians of wall time. estcli is timed printing its default tables, and its
answer is checked first. The peers run in this Python, which needs the `bench` extra, or in R with
lme4. Exits 0 when every workload is right and meets its target.
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import inputs
import numpy as np

HERE = Path(__file__).resolve().parent
ESTCLI = Path(sys.executable).with_name("estcli")
Json = dict[str, Any]


def flat(result: Json, field: str, *names: str) -> np.ndarray:
    return np.hstack([result["estimates"][name][field] for name in names])


def close(got: Any, want: Any, rel: float, absolute: float = 0) -> bool:
    return bool(np.allclose(got, want, rtol=rel, atol=absolute))


def same_fit(*names: str) -> Callable[[Json, Json], bool]:
    def check(ours: Json, peer: Json) -> bool:
        estimates = close(flat(ours, "value", *names), peer["estimate"], 1e-8, 1e-10)
        return estimates and close(flat(ours, "se", *names), peer["se"], 1e-6)

    return check


def same_curve(rel: float) -> Callable[[Json, Json], bool]:
    """Where the peer has a rate: a simulation sees no error at the far end."""

    def check(ours: Json, peer: Json) -> bool:
        pairs = zip(ours["points"], peer["bit_error_rate"], strict=True)
        return all(close(point["bit_error_rate"], rate, rel) for point, rate in pairs if rate is not None)

    return check


def same_mixed_fit(*spreads: str) -> Callable[[Json, Json], bool]:
    """lme4 has standard errors for a and b only, and in a linear model takes the spreads as known."""

    def check(ours: Json, peer: Json) -> bool:
        return (
            close(flat(ours, "value", "a", "b", *spreads), peer["estimate"], 1e-5)
            and close(flat(ours, "se", "a", "b"), peer["se"], 5e-4)
            and close(ours["log_likelihood"], peer["log_likelihood"], 0, 1e-4)
            and ("latent" not in peer or close(np.ravel(ours["latent"]["u"]["value"]), peer["latent"], 0, 1e-4))
        )

    return check


def same_track(ours: Json, peer: Json) -> bool:
    track = ours["estimates"]["x"]
    return close(track["value"][::41], peer["mean"], 0, 1e-5) and close(track["sd"][::41], peer["sd"], 1e-6)


def same_power(ours: Json, peer: Json) -> bool:
    snr_db, power = zip(*((point["set"]["snr_db"], point["power"]) for point in ours["points"]), strict=True)
    return close(snr_db, peer["snr_db"], 0, 1e-9) and close(power, peer["power"], 1e-7)


def same_choice(ours: Json, peer: Json) -> bool:
    return close(flat(ours, "value", "a", "b", "b_better", "loss_a", "loss_b"), peer["mean"], 1e-7, 1e-10)


def same_peaks(ours: Json, peer: Json) -> bool:
    """The lines may come in any order."""
    line = 2 + flat(ours, "value", "centre").argsort()
    values = flat(ours, "value", "a", "b", "height", "centre", "width", "s")
    return close(values[[0, 1, *line, *line + 5, *line + 10, 17]], peer["estimate"], 1e-6)


@dataclass(frozen=True)
class Workload:
    call: str
    peer: str
    target: float  # the peer's time over ours
    is_right: Callable[[Json, Json], bool] | None  # none: the exit code says
    write_inputs: Callable[[Path, np.random.Generator], None] | None = None


WORKLOADS = {
    "textbook": Workload(
        "map textbook.yaml",
        "textbook_scipy.py",
        4,
        lambda ours, _: close(flat(ours, "value", "x"), 0.5, 1e-12),
    ),
    "gamma-fit": Workload(
        "ml gamma-fit.yaml",
        "gamma_fit_scipy.py gamma-fit.csv",
        2,
        same_fit("shape", "rate"),
        inputs.gamma_fit,
    ),
    "logistic": Workload(
        "ml logistic.yaml",
        "logistic_statsmodels.py logistic.csv",
        2,
        same_fit("intercept", "slopes"),
        inputs.logistic,
    ),
    "logistic-by-hand": Workload(
        "ml logistic.yaml", "logistic_by_hand.py logistic.csv", 1, same_fit("intercept", "slopes"), inputs.logistic
    ),
    "peaks": Workload("ml peaks.yaml", "peaks_scipy.py peaks.csv", 2, same_peaks, inputs.peaks),
    "own-law": Workload(
        "ml own-law.yaml",
        "own_law_scipy.py own-law.csv",
        2,
        lambda ours, peer: close(flat(ours, "value", "shape", "scale"), peer["estimate"], 1e-6),
        inputs.own_law,
    ),
    "regression": Workload(
        "mmse regression.yaml",
        "regression_scipy.py regression.csv",
        2,
        lambda ours, peer: close(flat(ours, "value", "a", "b", "s"), peer["mean"], 1e-7),
        inputs.regression,
    ),
    "schools": Workload(
        "mmse schools.yaml",
        "schools_numpyro.py",
        10,
        lambda ours, _: close(flat(ours, "value", "mu", "tau"), [4.3968207, 3.5977055], 0, 0.1),
    ),
    "detection": Workload(
        "lrt detection.yaml",
        "detection_scipy.py",
        2,
        lambda ours, _: close([ours["log_threshold"], ours["type_ii"]], [9.1485243, 0.97855825], 3e-7),
    ),
    "ber-curve": Workload("lrt ber-curve.yaml --sweep EbN0=0:20:21", "ber_curve_numpy.py", 2, same_curve(0.2)),
    "ber-formula": Workload("lrt ber-curve.yaml --sweep EbN0=0:20:21", "ber_curve_scipy.py", 0, same_curve(1e-8)),
    "mixed": Workload(
        "ml mixed.yaml",
        "mixed_lme4.R mixed.csv",
        2,
        same_mixed_fit("sd_a", "sd_b", "rho", "s"),
        inputs.mixed,
    ),
    "mixed-binary": Workload(
        "ml mixed-binary.yaml",
        "mixed_binary_lme4.R mixed-binary.csv",
        2,
        same_mixed_fit("tau"),
        inputs.mixed_binary,
    ),
    "kalman": Workload("mmse kalman.yaml", "kalman_statsmodels.py kalman.csv", 2, same_track, inputs.kalman),
    "viterbi": Workload(
        "map viterbi.yaml",
        "viterbi_hmmlearn.py viterbi.csv viterbi-moves.txt",
        2,
        lambda ours, peer: ours["estimates"]["s"]["value"] == peer["path"],
        inputs.viterbi,
    ),
    "swerling": Workload(
        "lrt swerling.yaml --sweep snr_db=-10:30:41",
        "swerling_scipy.py swerling.csv",
        1,
        same_power,
        inputs.swerling,
    ),
    "ab-test": Workload("mmse ab-test.yaml", "ab_test_scipy.py ab-test.csv", 1, same_choice, inputs.ab_test),
    # These two scripts take a second or less, and estcli is slower. Their targets only guard against a regression.
    "tone": Workload(
        "ml tone.yaml",
        "tone_scipy.py tone.npy",
        0.25,
        lambda ours, peer: (
            close(flat(ours, "value", "f"), peer["f"], 0, peer["se"] / 100)
            and close(flat(ours, "value", "noise"), peer["noise"], 1e-8)
        ),
        inputs.tone,
    ),
    "two-sources": Workload(
        "ml two-sources.yaml",
        "two_sources_scipy.py snapshots.npy",
        0.5,
        lambda ours, peer: close(flat(ours, "value", "theta", "noise"), [*peer["theta"], peer["noise"]], 0, 1e-5),
        inputs.two_sources,
    ),
    # The usual scipy.stats loop is timed on 50 problems and scaled; see `peer_seconds`.
    "batch": Workload("check batch", "batch_scipy.py batch.csv 50", 25, None, inputs.batch),
    "batch-by-hand": Workload("check batch", "batch_by_hand.py batch.csv", 1.5, None, inputs.batch),
    "by-group": Workload(
        "ml by-group.yaml --by lot",
        "by_group_scipy.py by-group.csv",
        2,
        # SciPy's simplex search stops at about four digits.
        lambda ours, peer: close([flat(x, "value", "shape", "scale") for x in ours["points"]], peer["estimate"], 1e-3),
        inputs.by_group,
    ),
}


def timed(call: list[str], folder: Path) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(call, cwd=folder, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, done.stdout


def parsed(output: str) -> Json:
    """Many lines become `points`."""
    lines = [json.loads(line) for line in output.splitlines()]
    return lines[0] if len(lines) == 1 else {"points": lines}


def peer_seconds(name: str, call: list[str], folder: Path) -> float:
    seconds = timed(call, folder)[0]
    if name != "batch":
        return seconds
    with_one = timed([*call[:-1], "1"], folder)[0]
    return with_one + (seconds - with_one) * (inputs.BATCH_SIZE - 1) / (int(call[-1]) - 1)


def measure(name: str, folder: Path, seed: int, runs: int) -> bool:
    work = WORKLOADS[name]
    shutil.copytree(HERE / "specs", folder)
    if work.write_inputs:
        work.write_inputs(folder, np.random.default_rng(seed))
    script, *arguments = work.peer.split()
    peer = ["Rscript" if script.endswith(".R") else sys.executable, str(HERE / "peers" / script), *arguments]
    ours = [str(ESTCLI), *work.call.split()]
    if shutil.which(peer[0]) is None:
        print(f"{name:14} MISSING: {script} needs {peer[0]} on PATH")
        return False
    try:
        answers = timed([*ours, "--format", "json"], folder)[1], timed(peer, folder)[1]
        if work.is_right and not work.is_right(*map(parsed, answers)):
            print(f"{name:14} WRONG ANSWER")
            return False
        pairs = [(timed(ours, folder)[0], peer_seconds(name, peer, folder)) for _ in range(runs)]
    except subprocess.CalledProcessError as failure:
        said = (failure.stderr or failure.stdout).strip()[-120:]
        print(f"{name:14} FAILED: {Path(failure.cmd[1]).name} exited {failure.returncode}: {said}")
        return False
    own, other = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio = statistics.median(b / a for a, b in pairs)
    print(f"{name:14} estcli {own:6.2f} s   {script} {other:6.2f} s   {ratio:.2f}x (target {work.target:g}x)")
    return ratio >= work.target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    if not ESTCLI.exists():
        sys.exit("estcli is not installed beside this Python; run `make bench`")
    with tempfile.TemporaryDirectory() as scratch:
        met = [measure(name, Path(scratch, name), args.seed, args.runs) for name in args.workloads or WORKLOADS]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
