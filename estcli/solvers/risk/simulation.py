"""Risk by simulation, with the same draws for every estimator."""

from __future__ import annotations

import numpy as np

from estcli.errors import NotConverged
from estcli.solvers.risk.estimators import Data, Solved
from estcli.solvers.risk.experiment import Averages, Experiment

TOLERANCE = 0.005  # the standard error of a mean square error, relative to it
FIRST_DRAWS, MIN_DRAWS = 20_000, 1_000
MAX_DRAWS, MAX_SOLVED = 4_000_000, 400_000  # at the default tolerance; the second where each draw is a problem to solve
BATCH_NUMBERS, MAX_NUMBERS, MAX_KEPT = 4_000_000, 400_000_000, 40_000_000
HEAVY = 0.85  # a tail exponent from which a sample can't tell a finite mean from an infinite one


def simulated_averages(experiment: Experiment) -> Averages:
    rng, tolerance = np.random.default_rng(experiment.options.seed), experiment.options.tolerance or TOLERANCE
    size = experiment.observed.size + experiment.layout.size
    is_solved = any(isinstance(own, Solved) for own in experiment.estimators.values())
    most = int(min(MAX_DRAWS, MAX_SOLVED * max(1, TOLERANCE / tolerance) ** 2 if is_solved else MAX_DRAWS))
    most = min(most, MAX_NUMBERS // size, MAX_KEPT // len(experiment.columns))
    if most < MIN_DRAWS:
        raise NotConverged(f"Each draw takes {size:,} numbers, which is too many to simulate the risk.")
    errors, wanted = np.zeros((0, len(experiment.columns))), min(FIRST_DRAWS, most)
    while len(errors) < wanted:
        step = max(1, BATCH_NUMBERS // size)
        counts = [min(step, wanted - done) for done in range(len(errors), wanted, step)]
        errors = np.vstack([errors, *(_errors(experiment, *experiment.draw(rng, count)) for count in counts)])
        squares = np.sort(errors**2, axis=0)
        mse, exponent = squares.mean(axis=0), _tail_exponent(squares, int(len(errors) ** 0.5))
        standard_error = squares.std(axis=0) / len(errors) ** 0.5
        is_usable = np.isfinite(standard_error) & (exponent < HEAVY) & (mse > 0)
        worst = (standard_error / mse)[is_usable].max(initial=0)
        if worst > tolerance:
            wanted = min(most, int(1.1 * len(errors) * (worst / tolerance) ** 2))

    # A power tail has a share of its mean beyond the largest draw, which the spread of the draws doesn't show.
    unseen = squares[-1] / len(errors) * exponent / (1 - exponent)
    is_infinite = (exponent >= HEAVY) & (np.abs(_tail_exponent(squares, len(errors) // 30) / exponent - 1) < 0.2)
    mse = np.where(exponent < HEAVY, mse, np.where(is_infinite, np.inf, np.nan))
    notes = [f"The simulation stopped at its limit, with a standard error of up to {worst:.1%}."] * bool(
        worst > tolerance
    )
    bias = np.where(exponent < 2 * HEAVY, errors.mean(axis=0), np.nan)
    failing = 1 - np.isfinite(errors).mean(axis=0)
    return Averages(
        bias, mse, 3 * (standard_error + unseen), failing, f"simulation of {len(errors):,} draws", tuple(notes)
    )


def _errors(experiment: Experiment, data: Data, truth: np.ndarray) -> np.ndarray:
    """Where order doesn't matter the entries are sorted, so that discrete data sets repeat, and are solved once."""
    alike = {y.name for y in experiment.model.observed if y.distribution.support.is_discrete} & experiment.exchangeable
    return experiment.errors({y: np.sort(x) if y in alike else x for y, x in data.items()}, truth)


def _tail_exponent(rising: np.ndarray, count: int) -> np.ndarray:
    """Hill's estimate of k in P(Z > z) ~ z^(-1/k), from the largest values. Z has a mean where k < 1.

    It is 0 where those values are rare events above a floor of zeros, or reach a ceiling many times.
    """
    is_open = (rising[-count - 1] > 0) & (rising[-1] > rising[-3])
    return np.where(is_open, np.log(rising[-count:] / rising[-count - 1]).mean(axis=0), 0)
