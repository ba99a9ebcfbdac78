"""Risk by simulation, with the same draws for every estimator."""

from __future__ import annotations

import numpy as np

from estcli.errors import NotConverged
from estcli.formula.budget import budget
from estcli.method import Method
from estcli.solvers.risk.estimators import Solved
from estcli.solvers.risk.experiment import Averages, Experiment
from estcli.solvers.risk.subsampling import Errors, Subsampler

TOLERANCE = 0.005  # the standard error of a mean square error, relative to it
PILOT_DRAWS, LEAST_DRAWS, MAX_DRAWS = 1_000, 20_000, 4_000_000
BATCH_NUMBERS, MAX_KEPT = 4_000_000, 20_000_000
MAX_WORK = 7e9  # at the default tolerance
USUAL_DRAWS, USUAL_ALLOWANCE = 130_000, 2  # light-tailed errors need no more, and may take this many times the work
DRAWING_WORK, AVERAGING_WORK = 20, 300  # of one drawn number, and of one error
FEW = 30  # the largest draws, which show whether a tail goes on or is a cluster of outliers
HEAVY = 0.85  # a tail exponent from which a sample can't tell a finite mean from an infinite one
REASON = "The sample space is too large to integrate or sum over, so all estimators get the same draws."


def simulated_averages(experiment: Experiment) -> Averages:
    """Draws are added until each mean square error that exists is known to the tolerance, or a limit is met."""
    tolerance = experiment.options.tolerance or TOLERANCE
    size = experiment.observed.size + experiment.layout.size
    allowed_work = MAX_WORK * max(1, TOLERANCE / tolerance) ** 2
    own_work = DRAWING_WORK * size + AVERAGING_WORK * len(experiment.columns)
    if PILOT_DRAWS * own_work > allowed_work:
        raise NotConverged(f"Each draw takes {size:,} numbers, which is too many to simulate the risk.")
    simulation = _Simulation(experiment, max(1, BATCH_NUMBERS // size))
    wanted = LEAST_DRAWS
    while True:
        affordable = allowed_work / (own_work + simulation.work_per_draw)
        affordable = np.clip(USUAL_DRAWS, affordable, USUAL_ALLOWANCE * affordable)
        most = int(min(MAX_DRAWS, MAX_KEPT / len(experiment.columns), affordable))
        is_last = wanted >= most
        simulation.extend_to(min(wanted, most))
        averages, reached = _averages(experiment, simulation.errors, tolerance)
        if reached <= tolerance:
            return averages
        if is_last:
            note = f"The simulation stopped at its limit, with a standard error of up to {reached:.1%}."
            return averages._replace(notes=(note,))
        wanted = int(simulation.count * min(1.1 * (reached / tolerance) ** 2, 8))


class _Simulation:
    def __init__(self, experiment: Experiment, batch: int) -> None:
        self.experiment, self.batch = experiment, batch
        self.rng = np.random.default_rng(experiment.options.seed)
        formulas = [own for own in experiment.estimators.values() if not isinstance(own, Solved)]
        self.subsamplers = {own: Subsampler(own, formulas) for own in experiment.estimators.values()}
        self.count, self.work_per_draw = 0, 0.0
        self._parts: list[Errors] = []
        self.extend_to(PILOT_DRAWS)
        self.extend_to(2 * PILOT_DRAWS)  # the first at the cost of all the later ones

    @property
    def errors(self) -> Errors:
        return Errors(*map(np.vstack, zip(*self._parts, strict=True)))

    def extend_to(self, count: int) -> None:
        while self.count < count:
            step = min(self.batch, count - self.count)
            with budget(np.inf) as work:
                self._parts.append(self._draw(step))
            self.count, self.work_per_draw = self.count + step, work.spent / step

    def _draw(self, count: int) -> Errors:
        data, truth = self.experiment.draw(self.rng, count)
        truths, chances = self.experiment.layout.split(truth), self.rng.random(count)
        data = self.experiment.in_standard_order(data)
        found = {estimator: own.errors(data, truths, chances) for estimator, own in self.subsamplers.items()}
        parts = [found[estimator] for estimator in self.experiment.estimators.values()]
        return Errors(*map(np.hstack, zip(*parts, strict=True)))


def _averages(experiment: Experiment, errors: Errors, tolerance: float) -> tuple[Averages, float]:
    """With the largest relative standard error of a mean square error."""
    estimators, count = experiment.estimators.values(), len(errors.best)
    squares, rising = errors.unbiased(np.square), np.sort(errors.best**2, axis=0)
    mse, standard_error = squares.mean(axis=0), squares.std(axis=0) / count**0.5
    outer, exponent, inner = (_tail_exponent(rising, depth) for depth in (FEW, int(count**0.5), count // 30))
    exponent = np.where(outer < exponent / 2, outer, exponent)
    exponent[np.concatenate([own.is_bounded for own in estimators])] = 0
    is_infinite = np.abs(inner / exponent - 1) < 0.2  # where it is heavy: the same law holds at both depths
    mse = np.select([exponent < HEAVY, is_infinite], [mse, np.inf], np.nan)
    bias = np.where(exponent < 2 * HEAVY, errors.unbiased(np.positive).mean(axis=0), np.nan)
    # A power tail has a share of its mean beyond the largest draw, which the spread of the draws doesn't show.
    error = 3 * (standard_error + rising[-1] / count * exponent / (1 - exponent))
    reached = np.nan_to_num(standard_error / mse, posinf=0)

    if experiment.at is None:  # Theory stands in only for what lags, since shared draws make fairer comparisons.
        known = np.concatenate([own.bayes_mse for own in estimators])
        lags = np.isfinite(known) & (
            ~np.isfinite(mse) | (reached > 1.5 * reached[np.isnan(known)].max(initial=tolerance))
        )
        mse[lags], bias[lags], error[lags], reached[lags] = known[lags], 0, 1e-6 * known[lags], 0
    failing = (errors.weights * ~np.isfinite(errors.best)).mean(axis=0)
    return Averages(bias, mse, error, failing, Method(f"simulation of {count:,} draws", REASON)), reached.max()


def _tail_exponent(rising: np.ndarray, count: int) -> np.ndarray:
    """Hill's estimate of k in P(Z > z) ~ z^(-1/k), from the largest values. Z has a mean where k < 1.

    It is 0 where those values are rare events above a floor of zeros, or reach a ceiling many times.
    """
    is_open = (rising[-count - 1] > 0) & (rising[-1] > rising[-3])
    return np.where(is_open, np.log(rising[-count:] / rising[-count - 1]).mean(axis=0), 0)
