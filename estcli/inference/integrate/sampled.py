"""A measure from random draws, which `montecarlo` makes. Its errors are 3 standard errors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.inference.gaussian.linear_model import LinearGaussian
from estcli.inference.integrate.events import is_normal_given_rest
from estcli.inference.integrate.integrand import Integrand, take
from estcli.inference.integrate.locate import Located, Search, locate, locate_one_case
from estcli.inference.integrate.measure import Approximation, Expectation
from estcli.inference.integrate.points import Points, Scales
from estcli.inference.integrate.weighted import Weighted
from estcli.inference.montecarlo.density import Density, Modes
from estcli.inference.montecarlo.draws import HEAVIEST_TAIL, MOST_NUMBERS, Draws
from estcli.inference.montecarlo.population import MOST_PARTS
from estcli.inference.montecarlo.posterior import DEFAULT_TOLERANCE, sample_density
from estcli.inference.target import Target
from estcli.method import Method
from estcli.numerics.diagnostics import pareto_k, with_pareto_tail
from estcli.numerics.quantiles import counted_quantiles
from estcli.options import Options

SLOW_MEAN, SLOW_VARIANCE = 1.8, 3.5  # tail indices below which the draws' own mean, or variance, is mostly too small
HEAVY_KURTOSIS = 9.0  # of the draws, past which the tail index is looked up


def sample(search: Search, linear: LinearGaussian | None, quantities: Sequence[Expr], options: Options) -> Sample:
    listed = locate(search, linear, in_cells=False) if search.lattice.count <= MOST_PARTS else None
    located, tolerance = listed or locate_one_case(search, linear), options.tolerance or DEFAULT_TOLERANCE
    located.compress_tails()
    integrand, (case, centre, root, _) = located.integrand, located.modes
    discrete = search.discrete.pack(take(integrand.cases, case)) if search.discrete.size else centre[:, :0]
    modes = Modes(discrete, centre, root, located.modes.log_mass, listed is not None)
    latest: list[Points] = []

    def shortfall(draws: Draws) -> float:
        latest[:] = [_points(integrand, search, draws)]
        scales = located.scales or located.survey(latest[0], quantities)
        # With an unknown that has no mean there is no answer, so the rest may come with the errors that they have.
        lacks_a_mean = not scales.orders[: scales.unknowns.size].all()
        return 0.0 if lacks_a_mean else _worst_error(latest[0], draws, scales) / tolerance

    found = sample_density(
        _density(integrand, search), modes, shortfall, tolerance, np.random.default_rng(options.seed)
    )
    if found is None:
        search.refuse()
    assert located.scales is not None
    reached = max(tolerance, _worst_error(latest[0], found.draws, located.scales))
    return Sample(located, latest[0], found.draws, reached, found.method, found.log_total)


def _density(integrand: Integrand, search: Search) -> Density:
    program = Program(integrand.log_value, *gradient(integrand.log_value, integrand.layout.symbols))

    def log_density(u: np.ndarray, discrete: np.ndarray) -> np.ndarray:
        return integrand.with_cases(search.discrete.split(discrete)).log_density(u, slice(None))

    def slope(u: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, *slopes = program(integrand.layout.split(u) | search.discrete.split(discrete))
        joined = integrand.layout.join(slopes)
        return np.where(value < np.inf, value, -np.inf), np.where(np.isfinite(joined), joined, 0)

    width = 1 + integrand.size + search.discrete.size + (integrand.linear.numbers if integrand.linear else 0)
    return Density(integrand.size, search.lattice.axes, log_density, slope, integrand.work, width)


def _points(integrand: Integrand, search: Search, draws: Draws) -> Points:
    # A draw of no weight moves to where nothing overflows.
    rows = np.where(draws.weights > 1e-30, np.arange(len(draws)), draws.weights.argmax())
    u, discrete = np.split(draws.values[rows], [integrand.size], 1)
    log_weights = 0.0 if draws.log_weights is None else draws.log_weights
    return Points(integrand.with_cases(search.discrete.split(discrete)), u, np.arange(len(u)), log_weights)


def _standard_errors(draws: Draws, deviations: np.ndarray) -> np.ndarray:
    """Of the weighted mean of each column."""
    return draws.standard_error(draws.weights[:, None] * deviations)


def _worst_error(points: Points, draws: Draws, scales: Scales) -> float:
    """The greatest standard error of a mean, in sd."""
    worst = 0.0
    for quantity in scales.listed:
        if not points.linear or is_normal_given_rest(quantity, points.linear.names):
            _, deviations, squares = points.spread(quantity)
            sd = np.sqrt(points.weights @ squares)
            is_judged = (
                (sd > 0) & (scales.orders[scales.places[quantity]] > 0) & ~scales.has_pole[scales.places[quantity]]
            )
            worst = np.max(_standard_errors(draws, deviations) / sd, initial=worst, where=is_judged)
    return float(worst)


class Sample(Weighted):
    """`tolerance` is the standard error, in sd, that its means have reached."""

    is_sampled = True

    def __init__(
        self,
        located: Located,
        points: Points,
        draws: Draws,
        tolerance: float,
        method: Method,
        evidence: Callable[[], tuple[float, float]],
    ) -> None:
        assert located.scales is not None
        self.located, self.scales, self.points, self.tolerance = located, located.scales, points, tolerance
        self.draws, self.method, self._evidence = draws, method, evidence

    def log_total(self) -> Approximation:
        return Approximation(*self._evidence())

    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        """The product of two standardised normal values has an sd of at most the root of 2."""
        return Approximation(self.points.covariance(quantities), 3 * np.sqrt(2) * self.tolerance)

    def expect(self, quantity: Expr) -> Expectation:
        points, weights, tails = self.points, self.points.weights, self.located.tails
        mean, deviations, squares = points.spread(quantity)
        error, variance = 3 * _standard_errors(self.draws, deviations), weights @ squares
        orders = self.orders(quantity)
        is_whole = (np.abs((mean + deviations).round() - mean - deviations) < 1e-12).all(0)
        # Three draws in an outcome that none has shown would move a count or an event this far.
        error += 3 * is_whole * np.square(weights).sum()

        is_heavy = (orders > 0) & (weights @ np.square(squares) > HEAVY_KURTOSIS * variance**2) | (orders == 1)
        indices = tails.indices(quantity) if tails and is_heavy.any() else np.full(quantity.size, np.inf)
        for i in np.flatnonzero(np.isfinite(mean) & (orders > 0)):
            if orders[i] == 2 and indices[i] < SLOW_VARIANCE:
                variance[i] = weights @ with_pareto_tail(np.sqrt(squares[:, i]), weights, indices[i], 2)[0]
            elif indices[i] < SLOW_MEAN and (found := self._heavy_mean(mean[i] + deviations[:, i], indices[i])):
                mean[i], error[i] = found
            elif not is_whole[i]:
                _check_tail(weights * np.abs(deviations[:, i]), HEAVIEST_TAIL + 0.3 * (orders < 2).any())
        mean, sd, _ = self.scales.existing(quantity, mean, np.sqrt(variance))
        return Expectation(*(x.reshape(quantity.shape) for x in (mean, error, sd)))

    def _heavy_mean(self, values: np.ndarray, index: float) -> Approximation | None:
        """With the tails' part taken from their known index, if the draws have reached them."""
        weights = self.points.weights
        (median,) = counted_quantiles(values, weights, np.array([0.5]))
        sizes, tail_error = with_pareto_tail(np.abs(values - median), weights, index, 1)
        offsets = np.sign(values - median) * sizes
        shift = weights @ offsets
        error = 3 * _standard_errors(self.draws, (offsets - shift)[:, None])[0] + tail_error
        return Approximation(median + shift, error) if tail_error else None

    def probability(self, chance: Expr) -> Approximation:
        mean, deviations, _ = self.points.spread(chance)
        error = 3 * _standard_errors(self.draws, deviations)
        return Approximation(mean.reshape(chance.shape), error.reshape(chance.shape))

    def entry_quantiles(self, quantity: Expr, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The error is how far a quantile moves when its level moves inwards by 3 standard errors (Woodruff, 1952)."""
        points, linear, weights = self.points, self.points.linear, self.points.weights
        z = np.random.default_rng(0).standard_normal((points.count, linear.layout.size)) if linear else None
        found, errors = np.empty((2, quantity.size, len(levels)))
        for i, values in enumerate(points.evaluate(quantity, z).T.copy()):
            order = np.argsort(values)
            found[i] = counted_quantiles(values[order], weights[order], levels)
            is_below = values[:, None] <= found[i]
            shifts = 3 * _standard_errors(self.draws, is_below - weights @ is_below)
            moved = levels + np.where(levels < 0.5, 1, -1) * np.minimum(shifts, 0.4)
            # The density is greater inwards, so the quantile moves less that way.
            errors[i] = 1.3 * np.abs(counted_quantiles(values[order], weights[order], moved) - found[i])
        return found, errors


def _check_tail(terms: np.ndarray, heaviest: float) -> None:
    if terms.max() > 0.01 * terms.sum() and pareto_k(terms) > heaviest:
        raise NotConverged("A sampled mean rests on a few extreme draws, and may not exist.")


def drawn_from(rule: Weighted, options: Options) -> Sample:
    """Independent draws from a rule and its linear part, for a quantity with no closed form."""
    points, tolerance, size = rule.points, options.tolerance or DEFAULT_TOLERANCE, rule.scales.joined.size
    assert points.linear is not None
    count = int(max(1.3 / tolerance**2, min(2e5, 4e6 / size)))
    if count * size > MOST_NUMBERS:
        raise NotConverged(f"A tolerance of {tolerance:g} sd needs more draws than fit in memory.")
    rng = np.random.default_rng(options.seed)
    rows = rng.choice(points.count, count, p=points.weights)
    draws = points.completed(rows, rng.standard_normal((count, points.linear.layout.size)))
    as_cases = Points(Integrand(Target((), (), {})).with_cases(draws), np.empty((count, 0)), np.arange(count))
    return Sample(rule.located, as_cases, Draws(as_cases.u), tolerance, rule.method, rule.log_total)
