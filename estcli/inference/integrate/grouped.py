"""A hierarchy's posterior, with its list of effects integrated out group by group and then put back.

`rest` is the measure of the few other unknowns. Given them, the entries are independent, and the rules that gave the
marginal likelihood also give each entry's mean and variance, whose averages are the posterior's (Rao-Blackwellisation).
Quantiles, events and functions of several entries come from exact draws of the list.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.arithmetic import sqrt, square
from estcli.graph.arrays import concatenate, rearrange
from estcli.graph.expr import Array, Expr
from estcli.graph.program import Program
from estcli.graph.structure import degree, pick
from estcli.inference.groups.elimination import Elimination
from estcli.inference.integrate.measure import MOST_LISTED, Approximation, Expectation, Measure
from estcli.inference.integrate.points import Points
from estcli.inference.integrate.refinement import Cubature, Unsettled
from estcli.inference.integrate.sampled import sampled_moments, sampled_quantiles
from estcli.inference.integrate.weighted import Weighted
from estcli.inference.montecarlo.draws import MOST_NUMBERS, STANDARD_ERRORS, Draws
from estcli.inference.montecarlo.posterior import DEFAULT_TOLERANCE
from estcli.inference.montecarlo.resampling import systematic
from estcli.inference.optimize import scatter
from estcli.inference.target import Target, Variable, support_box
from estcli.method import joined
from estcli.numerics.precision import EPSILON
from estcli.options import Options

COPIES = 6  # draws of the list at each draw of the others, which share the cost of its rules
NUMBERS = 1 << 19  # in the draws of the list that are held at once
RULES_AT_ONCE = 1 << 12  # points times entries: one set of rules then serves the means and the variances
LEFT_OUT = 1e-9  # the mass of a rule's points at which the list's moments aren't worked out
THINNED = 0.25  # of the draws that the tolerance needs: conditional means scatter much less than the entries do
CHECKS, EXTREME = 12, 1000  # the rules are compared with finer ones at so many draws, and at the extremes of so many
WALLED = 1e-5  # an error of one integral that no smooth integrand is left with
WORST_ERROR = 1e-2  # at those extremes, of the log likelihood and of a conditional mean in sd


class _Given(NamedTuple):
    """Of some entries, given the other unknowns."""

    mean: Expr
    variance: Expr


class _Mixture(NamedTuple):
    """Their laws, mixed over weighted points."""

    mean: np.ndarray
    sd: np.ndarray
    deviations: np.ndarray  # [point, entry], of the conditional means
    within: np.ndarray  # the mean of the conditional variances
    excess: np.ndarray  # [point, entry], of those over it


def _heaviest(points: Points) -> Points:
    """Without a rule's faintest points, where the groups' integrals cost the most."""
    order = np.argsort(points.weights)
    rows = np.sort(order[np.cumsum(points.weights[order]) > LEFT_OUT])
    return Points(points.integrand, points.u[rows], points.case[rows], np.log(points.weights[rows]))


def _thinned(points: Points, tolerance: float) -> Points:
    rows = systematic(np.random.default_rng(0), points.weights, math.ceil(THINNED / tolerance**2))
    return Points(points.integrand, points.u[rows], points.case[rows])


def answers(elimination: Elimination, target: Target, quantity: Expr) -> bool:
    """Whether its mean and variance are integrals group by group, or exist whenever those of the unknowns do."""
    if quantity.names.isdisjoint(elimination.names) or _is_by_group(elimination, quantity):
        return True
    return _is_bounded(quantity, target.unknowns) or degree(quantity, quantity.names) <= 1


def _is_bounded(quantity: Expr, unknowns: Sequence[Variable]) -> bool:
    ((low, high),) = Program(quantity).bounds(*support_box(unknowns))
    return bool(np.isfinite(high - low).all())


def _is_by_group(elimination: Elimination, quantity: Expr) -> bool:
    return elimination.is_smooth(quantity) and elimination.mean(quantity) is not None


class Grouped(Measure):
    """Making one raises Unsettled if the groups' rules fail in the bulk."""

    def __init__(
        self,
        x: Variable,
        elimination: Elimination,
        quantities: Sequence[Expr],
        normalize: Callable[[Target, Sequence[Expr]], Weighted],
        options: Options,
    ) -> None:
        self.x, self._elimination, self._seed = x, elimination, options.seed
        self._tolerance = options.tolerance or DEFAULT_TOLERANCE
        own = list(dict.fromkeys([x.symbol, *(q for q in quantities if x.name in q.names)]))
        by_group = [q for q in own if q is x.symbol or _is_by_group(elimination, q)]
        self._mixing, self._tables = [q for q in own if q not in by_group], dict[Expr, tuple[Draws, np.ndarray]]()
        # Entries with one law, such as those of equal groups, share a column.
        is_first, kinds = elimination.distinct(concatenate(by_group))
        self._columns = dict(zip(by_group, np.split(kinds, np.cumsum([q.size for q in by_group])), strict=False))
        self._distinct = pick(concatenate(by_group), is_first)
        moments = elimination.moments(self._distinct)
        assert moments is not None
        self._given = _Given(*moments)
        size = sqrt(square(self._given.mean) + self._given.variance)  # which has the entries' own tails

        others = [q for q in quantities if x.name not in q.names]
        # A wall inside the integrals spoils them everywhere, which a few trial points show at little cost.
        trials = np.ravel(elimination.error(scatter(elimination.rest, CHECKS) if elimination.rest.unknowns else {}))
        if np.fmin.reduce(trials) > WALLED * x.symbol.size:
            raise Unsettled(f"The integral over `{x.name}` didn't settle.")
        self.rest = normalize(elimination.rest, others)
        self._integral_error, self._own_errors = self._checked_errors()
        settled = {q: at for q, at in self._columns.items() if np.isfinite(self._own_errors[at]).all()}
        self._sizes = {q: rearrange(size, itemgetter(columns)) for q, columns in settled.items()}
        self._is_heavy = self._has_heavy_tail(concatenate(list(self._sizes.values())))
        for quantity in (q for q in self._mixing if not _is_bounded(q, [x, *elimination.rest.unknowns])):
            used = [y.symbol for y in elimination.rest.unknowns if y.name in quantity.names]
            if self._is_heavy or any(map(self._has_heavy_tail, used)):
                raise Unsettled(f"Plain draws of `{x.name}` would miss a heavy tail.")
        if self._is_heavy:  # the rest's points must reach as far as that tail's moments do
            self.rest = normalize(elimination.rest, [*others, *self._sizes.values()])
        self.method, self.is_sampled = (
            joined(", ", filter(None, [elimination.method, self.rest.method])),
            self.rest.is_sampled,
        )
        # What thinning the points to a few thousand does to a mean, in sd, and the factor for the points' own error.
        self._thinning = STANDARD_ERRORS * self._tolerance / math.sqrt(THINNED)
        self._widening = math.hypot(1, self.rest.accuracy / self._thinning)

    @property
    def notes(self) -> Sequence[str]:  # type: ignore[override]
        return self.rest.notes

    def _has_heavy_tail(self, quantity: Expr) -> bool:
        tails = self.rest.located.tails
        return tails is not None and bool((tails.indices(quantity) < np.inf).any())

    def _checked_errors(self) -> tuple[float, np.ndarray]:
        """Of the log likelihood, and of each conditional mean, over the bulk: inf if it is large at the extremes."""
        drawn = self.rest.resample(np.random.default_rng(0), EXTREME)
        table = np.hstack([np.zeros((EXTREME, 1)), *(values.reshape(EXTREME, -1) for values in drawn.values())])
        rows = np.unique([*range(CHECKS), *table.argmin(0), *table.argmax(0)])
        values = {name: column[rows] for name, column in drawn.items()}
        errors = np.broadcast_to(self._elimination.error(values), rows.shape)
        change = self._elimination.change(self._distinct)
        assert change is not None
        found = Program(change, self._given.variance)(values)
        changes, variances = (np.broadcast_to(x, (len(rows), change.size)) for x in found)
        is_settled = (changes < WORST_ERROR * np.sqrt(variances.max(0)) + EPSILON).all(0)
        if not (errors.max() < WORST_ERROR and is_settled[self._columns[self.x.symbol]].all()):
            raise Unsettled(f"The integral over `{self.x.name}` didn't settle.")
        return float(errors[:CHECKS].max()), np.where(is_settled, 2 * changes[:CHECKS].max(0), np.inf)

    def log_total(self) -> Approximation:
        value, error = self.rest.log_total()
        return Approximation(value, error + self._integral_error)

    def _worthwhile(self, points: Points) -> Points:
        """Those of the rest's points at which the list's moments are worked out."""
        if self._is_heavy:
            return points
        return _thinned(points, self._tolerance) if self.is_sampled else _heaviest(points)

    @cached_property
    def _points(self) -> Points:
        return self._worthwhile(self.rest.points)

    @cached_property
    def _found(self) -> _Mixture:
        return self._mixture(self._points)

    def _mixture(self, points: Points) -> _Mixture:
        given = self._given
        program, table = Program(given.mean, given.variance), np.empty((2, points.count, given.mean.size))
        step = max(1, RULES_AT_ONCE // given.mean.size)
        for rows in (slice(start, start + step) for start in range(0, points.count, step)):
            table[0, rows], table[1, rows] = program({name: x[rows] for name, x in points.values.items()})
        (mean, deviations), (within, excess) = map(points.deviations, table)
        return _Mixture(mean, np.sqrt(points.weights @ deviations**2 + within), deviations, within, excess)

    @cached_property
    def _errors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of each column: its mean's own, a further one that holds only with a variance, and that of a sampled sd."""
        found, rest, weights = self._found, self.rest, self._points.weights
        if isinstance(rest, Cubature):
            coarser = self._mixture(self._worthwhile(rest.rules[rest.rules.index(rest.points) - 1]))
            error = np.abs(found.mean - coarser.mean) + 16 * EPSILON * np.abs(found.mean) + self._own_errors
            # With a fourth moment, Hölder's inequality bounds what the points that are left out add to a mean.
            further = np.abs(found.sd - coarser.sd) + (rest.accuracy + LEFT_OUT**0.75) * found.sd
            return error, further, np.zeros(len(error))
        accuracy, squares = self._thinning * self._widening, np.square(found.deviations)
        between, unevenness = weights @ squares, weights @ np.square(squares - weights @ squares + found.excess)
        sd_error = np.nan_to_num(accuracy * np.sqrt(unevenness) / (2 * found.sd))
        return self._own_errors, accuracy * np.sqrt(between), sd_error

    def _averaged(self, quantity: Expr) -> Expectation:
        mean, sd, error, further, sd_error = (x[self._columns[quantity]] for x in (*self._found[:2], *self._errors))
        if quantity not in self._sizes or not (self._is_heavy or np.isfinite(mean + sd).all()):
            raise Unsettled(f"Its integral over `{self.x.name}` didn't settle, and may be infinite.")
        if self._is_heavy:
            size = self.rest.expect(self._sizes[quantity])
            mean, sd = np.where(np.isfinite(size.mean), mean, np.nan), np.where(size.sd < np.inf, sd, np.inf)
            error, sd_error = error + size.error, sd_error + size.sd_error
        fields = mean, error + np.where(sd < np.inf, further, 0), sd, np.where(sd < np.inf, sd_error, 0)
        return Expectation(*(x.reshape(quantity.shape) for x in fields))

    def expect(self, quantity: Expr) -> Expectation:
        if self.x.name not in quantity.names:
            found = self.rest.expect(quantity)
        elif quantity in self._columns:
            found = self._averaged(quantity)
        else:
            draws, kinds = self._table(quantity)
            mean = draws.values.mean(0)
            deviations = draws.values - mean
            fields = sampled_moments(draws, mean, deviations, deviations**2, is_bounded=True)
            found = Expectation(*(field[kinds].reshape(quantity.shape) for field in fields))
            found = found._replace(error=found.error * self._widening)
        return found._replace(error=found.error + self._integral_error * np.where(found.sd < np.inf, found.sd, 0))

    def probability(self, chance: Expr) -> Approximation:
        return super().probability(chance) if self.x.name in chance.names else self.rest.probability(chance)

    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        if self.x.name not in quantity.names:
            return self.rest.quantiles(quantity, probabilities)
        draws, kinds = self._table(quantity)
        found, errors = sampled_quantiles(draws, draws.values, np.array(probabilities))
        errors *= self._widening
        return Approximation(*(x[kinds].reshape(*quantity.shape, -1) for x in (found, errors)))

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        if unknown is not self.x:
            return self.rest.probabilities(unknown)
        values = unknown.distribution.support.listed(MOST_LISTED)
        if values is None:
            return None
        draws, kinds = self._table(unknown.symbol)
        tables = [{value: float(np.mean(column == value)) for value in values} for column in draws.values.T]
        return [tables[kind] for kind in kinds]

    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        """Off the diagonal, only the conditional means of the entries covary."""
        x, points = self.x.symbol, self._points
        if any(x.name in q.names and q is not x for q in quantities):
            draws = self._drawn(concatenate(quantities), is_joint=True)
            return Approximation(np.atleast_2d(np.cov(draws.values.T)), math.sqrt(2) * self._thinning * self._widening)
        others, deviations, within = [q for q in quantities if q is not x], self._found.deviations, self._found.within
        kinds, is_own = self._columns[x], np.array([q is x for q in quantities for _ in range(q.size)])
        if not is_own.any():
            return self.rest.covariance(quantities)
        columns = np.hstack([deviations, *(points.deviations(points.evaluate(q))[1] for q in others)])
        places = np.empty(len(is_own), int)
        places[is_own], places[~is_own] = kinds, np.arange(len(within), columns.shape[1])
        matrix = (columns.T * points.weights @ columns)[np.ix_(places, places)]
        matrix[is_own, is_own] += within[kinds]
        if others:
            matrix[np.ix_(~is_own, ~is_own)] = self.rest.covariance(others).value
        return Approximation(matrix, 2 * (self.rest.accuracy + self._integral_error + self.is_sampled * self._thinning))

    def resample(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return self._completed(rng, self.rest.resample(rng, count), count)

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        return self._completed(rng, self.rest.draw(rng, count), count)

    def _completed(self, rng: np.random.Generator, values: dict[str, Array], count: int) -> dict[str, Array]:
        return values | {self.x.name: self._elimination.draw(rng, values, (1, count), is_joint=True)[0]}

    def _table(self, quantity: Expr) -> tuple[Draws, np.ndarray]:
        """Draws of some columns, and the column of each of its entries. Like quantities are drawn together."""
        if quantity in self._columns and quantity not in self._tables:
            draws = self._drawn(self._distinct, is_joint=False)
            self._tables |= {q: (draws, columns) for q, columns in self._columns.items()}
        elif quantity not in self._tables:
            alike = self._mixing if quantity in self._mixing else [quantity]
            draws, ends = self._drawn(concatenate(alike), is_joint=True), np.cumsum([q.size for q in alike])
            self._tables |= {q: (draws, np.arange(end - q.size, end)) for q, end in zip(alike, ends, strict=True)}
        draws, columns = self._tables[quantity]
        used, kinds = np.unique(columns, return_inverse=True)
        return (draws if len(used) == draws.values.shape[1] else replace(draws, values=draws.values[:, used])), kinds

    def _drawn(self, listed: Expr, *, is_joint: bool) -> Draws:
        """The copies at one point count as a chain, so that the error allows for what they have in common."""
        rng, points, program = (
            np.random.default_rng(self._seed),
            self.rest.points,
            Program(listed, over=[self.x.symbol]),
        )
        count, step = math.ceil(THINNED / self._tolerance**2), max(1, NUMBERS // COPIES // self.x.symbol.size)
        if COPIES * count * listed.size > MOST_NUMBERS:
            raise NotConverged(f"A tolerance of {self._tolerance:g} sd needs more draws than fit in memory.")
        chosen, table = np.sort(systematic(rng, points.weights, count)), np.empty((COPIES, count, listed.size))
        for some in (slice(start, start + step) for start in range(0, count, step)):
            rows = chosen[some]
            values = points.completed(
                rows, rng.standard_normal((len(rows), points.linear.layout.size if points.linear else 0))
            )
            values[self.x.name] = self._elimination.draw(rng, values, (COPIES, len(rows)), is_joint=is_joint)
            table[:, some] = program(values)[0]
        return Draws(table.reshape(-1, listed.size), chains=count)
