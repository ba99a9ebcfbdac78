"""A measure from random draws, which `montecarlo` makes. Its errors are 3 standard errors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arithmetic import log1p
from estcli.graph.arrays import stack
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Array, Expr, constant
from estcli.graph.program import Program
from estcli.graph.sums import total
from estcli.inference.gaussian.linear_model import LinearGaussian
from estcli.inference.integrate.events import is_normal_given_rest
from estcli.inference.integrate.integrand import Integrand, take
from estcli.inference.integrate.lifts import BULK, Lifts
from estcli.inference.integrate.locate import Located, Search, locate, locate_one_case
from estcli.inference.integrate.measure import Approximation, Expectation
from estcli.inference.integrate.points import Points, Scales
from estcli.inference.integrate.weighted import Weighted
from estcli.inference.montecarlo.density import Density, Modes
from estcli.inference.montecarlo.draws import MOST_NUMBERS, STANDARD_ERRORS, Draws
from estcli.inference.montecarlo.population import MOST_PARTS
from estcli.inference.montecarlo.posterior import DEFAULT_TOLERANCE, sample_density
from estcli.inference.montecarlo.resampling import systematic
from estcli.method import Method
from estcli.numerics.quantiles import counted_inverse
from estcli.options import Options

ARM_LENGTHS = (1.0, 4.0)  # in distances of the furthest plain draw
SD_ALLOWANCE = 4  # times the tolerance, for the relative standard error of a heavy tail's sd
POWER_IMPATIENCE = 10  # chains seldom mix between lifted power tails, so they get this much less work


def sample(search: Search, linear: LinearGaussian | None, quantities: Sequence[Expr], options: Options) -> Sample:
    """A moment of a heavy tail lies mostly beyond any plain sample, so the density is then sampled again, times a
    polynomial that lifts that tail. Each moment is the mean of a bounded ratio under those draws.
    """
    listed = locate(search, linear, in_cells=False) if search.lattice.count <= MOST_PARTS else None
    located = listed or locate_one_case(search, linear)
    located.compress_tails()
    case, centre, root, _ = located.modes
    discrete = search.discrete.pack(take(located.integrand.cases, case)) if search.discrete.size else centre[:, :0]
    modes = Modes(discrete, centre, root, located.modes.log_mass, listed is not None)
    tails = Lifts(located, quantities)
    plain = _sample(located, modes, quantities, options, constant(0), tails.of)
    if not (lifts := tails.of(plain.points, plain.draws)):
        plain.scales = located.scales or plain.scales
        return plain
    # Each lifted tail gets parts of the proposal along the line from the heaviest mode through its furthest draw.
    top, furthest = modes.log_mass.argmax(), plain.draws.values[plain.points.evaluate(stack(lifts)).argmax(0)]
    u, discrete = np.split(furthest.repeat(len(ARM_LENGTHS), 0), [centre.shape[1]], 1)
    is_along = np.abs(u - centre[top]) > BULK * np.linalg.norm(root[top], axis=1)
    arms = np.tile(ARM_LENGTHS, len(lifts))[:, None] * (u - centre[top]) * is_along
    roots = np.linalg.cholesky(root[top] @ root[top].T + arms[:, :, None] * arms[:, None] / 2)
    modes = modes._replace(
        discrete=np.vstack([modes.discrete, discrete]),
        centre=np.vstack([centre, centre[top] + arms]),
        root=np.vstack([root, roots]),
        log_mass=np.append(modes.log_mass, np.full(len(u), modes.log_mass[top] - np.log(len(u)))),
    )
    log_lift, impatience = log1p(total(stack(lifts)) / len(lifts)), POWER_IMPATIENCE if tails.has_power_tail else 1
    return _sample(located, modes, quantities, options, log_lift, impatience=impatience)


def _sample(
    located: Located,
    modes: Modes,
    quantities: Sequence[Expr],
    options: Options,
    log_lift: Expr,
    is_pilot: Callable[[Points, Draws], object] = lambda *_: False,
    impatience: float = 1,
) -> Sample:
    """Draws that `is_pilot` shows will be set aside need no accuracy."""
    search, integrand = located.search, located.integrand
    tolerance, latest = options.tolerance or DEFAULT_TOLERANCE, list[tuple[Points, Draws]]()

    def shortfall(draws: Draws) -> float:
        if log_lift.names:
            log_weights = np.log(draws.weights) - _points(integrand, search, draws).evaluate(log_lift)[:, 0]
            draws = replace(draws, log_weights=log_weights, self_normalized=True)
        latest[:] = [(_points(integrand, search, draws), draws)]
        scales = located.scales or located.survey(latest[0][0], quantities)
        # With an unknown that has no mean there is no answer, so the rest may come with the errors that they have.
        ratio = 0.0 if scales.lacks_a_mean else _worst_error(*latest[0], scales, bool(log_lift.names)) / tolerance
        return 0.0 if ratio > 1 and is_pilot(*latest[0]) else ratio

    density = _density(integrand.lifted(log_lift), search)
    density = density._replace(work=density.work * impatience)
    found = sample_density(density, modes, shortfall, options.tolerance, np.random.default_rng(options.seed))
    if found is None:
        search.refuse()
    points, draws = latest[0]

    def log_total() -> Approximation:
        return Approximation(*np.add(found.log_total(), draws.log_mean_weight() if log_lift.names else 0))

    return Sample(located, points, draws, found.method, log_total)


def _density(integrand: Integrand, search: Search) -> Density:
    slopes = gradient(integrand.log_value, integrand.layout.symbols)
    with_value, alone = Program(integrand.log_value, *slopes), Program(*slopes, over=integrand.layout.symbols)

    def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
        whole = integrand.layout.join(parts)
        return whole if math.isfinite(np.vdot(whole, whole)) else np.where(np.isfinite(whole), whole, 0)

    def log_density(u: np.ndarray, discrete: np.ndarray) -> np.ndarray:
        return integrand.with_cases(search.discrete.split(discrete)).log_density(u, slice(None))

    def slope(u: np.ndarray, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, *parts = with_value(integrand.layout.split(u) | search.discrete.split(discrete))
        return np.where(value < np.inf, value, -np.inf), joined(parts)

    def only_gradient(u: np.ndarray, discrete: np.ndarray) -> np.ndarray:
        return joined(alone(integrand.layout.split(u) | search.discrete.split(discrete)))

    width = 1 + integrand.size + search.discrete.size + (integrand.linear.numbers if integrand.linear else 0)
    return Density(integrand.size, search.lattice.axes, log_density, slope, only_gradient, integrand.work, width)


def _points(integrand: Integrand, search: Search, draws: Draws) -> Points:
    # A draw of no weight moves to where nothing overflows.
    has_weight = draws.weights[:, None] > 1e-30
    values = (
        draws.values if has_weight.all() else np.where(has_weight, draws.values, draws.values[draws.weights.argmax()])
    )
    u, discrete = np.split(values, [integrand.size], 1)
    log_weights = 0.0 if draws.log_weights is None else draws.log_weights
    return Points(integrand.with_cases(search.discrete.split(discrete)), u, np.arange(len(u)), log_weights)


def _standard_errors(draws: Draws, deviations: np.ndarray) -> np.ndarray:
    """Of the weighted mean of each column."""
    return draws.standard_error(draws.weighted(deviations))


def _worst_error(points: Points, draws: Draws, scales: Scales, of_sds: bool = False) -> float:
    """The greatest standard error of a mean, in sd, and if asked that of an sd too, over its allowance."""
    worst = 0.0
    for quantity in scales.listed:
        if not points.linear or is_normal_given_rest(quantity, points.linear.names):
            _, deviations, squares = points.spread(quantity)
            sd = np.sqrt(points.weights @ squares)
            places = scales.places[quantity]
            is_judged = (sd > 0) & (scales.orders[places] > 0) & ~scales.has_pole[places]
            worst = np.max(_standard_errors(draws, deviations) / sd, initial=worst, where=is_judged)
            if of_sds:
                errors = _standard_errors(draws, squares / sd**2 - 1) / 2 / SD_ALLOWANCE
                worst = np.max(errors, initial=worst, where=is_judged & (scales.orders[places] == 2))
    return float(worst)


class Sample(Weighted):
    is_sampled = True

    def __init__(
        self, located: Located, points: Points, draws: Draws, method: Method, log_total: Callable[[], Approximation]
    ) -> None:
        assert located.scales is not None
        self.located, self.scales, self.points = located, located.scales, points
        self.draws, self.method, self._log_total = draws, method, log_total

    def log_total(self) -> Approximation:
        return self._log_total()

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        points = self.points
        z = rng.standard_normal((count, points.linear.layout.size if points.linear else 0))
        return points.completed(systematic(rng, points.weights, count), z)

    @cached_property
    def accuracy(self) -> float:  # type: ignore[override]
        return STANDARD_ERRORS * _worst_error(self.points, self.draws, self.scales)

    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        """The product of two standardised normal values has an sd of at most the root of 2."""
        return Approximation(self.points.covariance(quantities), np.sqrt(2) * self.accuracy)

    def expect(self, quantity: Expr) -> Expectation:
        orders = self.orders(quantity)
        mean, error, sd, sd_error = sampled_moments(self.draws, *self.points.spread(quantity), is_bounded=orders == 0)
        if np.isnan(error[np.isfinite(mean) & (orders > 0)]).any():
            raise NotConverged("A sampled mean rests on a few extreme draws, and may not exist.")
        mean, sd, _ = self.scales.existing(quantity, mean, sd)
        if self.points.uses_linear(quantity):  # its mean may be the same at every draw, but for rounding
            error = error + self.points.weights @ self.points.conditional.rounding * np.nan_to_num(sd, posinf=0)
        fields = mean, error, sd, np.where(np.isfinite(sd), sd_error, 0)
        return Expectation(*(x.reshape(quantity.shape) for x in fields))

    def probability(self, chance: Expr) -> Approximation:
        mean, deviations, _ = self.points.spread(chance)
        error = STANDARD_ERRORS * _standard_errors(self.draws, deviations)
        return Approximation(mean.reshape(chance.shape), error.reshape(chance.shape))

    def entry_quantiles(self, quantity: Expr, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, linear = self.points, self.points.linear
        z = np.random.default_rng(0).standard_normal((points.count, linear.layout.size)) if linear else None
        return sampled_quantiles(self.draws, points.evaluate(quantity, z), levels)


def sampled_moments(
    draws: Draws, mean: np.ndarray, deviations: np.ndarray, squares: np.ndarray, *, is_bounded: Array
) -> Expectation:
    """From the spread of some columns over the draws. The tail of one that `is_bounded` needn't be judged."""
    weights = draws.weights / len(draws)
    is_whole = _are_whole(mean + deviations[:1])
    is_whole[is_whole] = _are_whole(mean[is_whole] + deviations[:, is_whole])
    # Three draws in an outcome that none has shown would move a count or an event this far.
    unseen = STANDARD_ERRORS * is_whole * np.square(weights).sum()
    error, sd = draws.mean(deviations, is_bounded=is_whole | is_bounded).error + unseen, np.sqrt(weights @ squares)
    # A variance is a mean too. Whether it exists is known, so the draws' own tail needn't be judged.
    variance_error = draws.mean(squares, is_bounded=True).error
    return Expectation(mean, error, sd, np.where(sd > 0, np.sqrt(sd**2 + variance_error) - sd, 0))


def _are_whole(table: np.ndarray) -> np.ndarray:
    return np.asarray((np.abs(table.round() - table) < 1e-12).all(0))


def sampled_quantiles(draws: Draws, table: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[column, level], and how far each moves when its level moves inwards by 3 standard errors (Woodruff, 1952)."""
    weights, (found, errors) = draws.weights / len(draws), np.empty((2, table.shape[1], len(levels)))
    for i, values in enumerate(map(np.ascontiguousarray, table.T)):
        quantiles_at = counted_inverse(values, weights)
        found[i] = quantiles_at(levels)
        is_below = 1.0 * (values <= found[i, :, None])
        is_below -= (is_below @ weights)[:, None]
        shifts = STANDARD_ERRORS * _standard_errors(draws, is_below.T)
        moved = levels + np.where(levels < 0.5, 1, -1) * np.minimum(shifts, 0.4)
        # The density is greater inwards, so the quantile moves less that way.
        errors[i] = 1.3 * np.abs(quantiles_at(moved) - found[i])
    return found, errors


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
    as_cases = Points.listed(draws)
    return Sample(rule.located, as_cases, Draws(as_cases.u), rule.method, rule.log_total)
