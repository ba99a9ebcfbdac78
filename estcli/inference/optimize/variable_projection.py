"""Least squares by variable projection (Golub and Pereyra, 1973), and like parts built up from the residuals.

The unknowns that enter the mean linearly are left to `gaussian.least_squares`, so that only the others are searched.
With normal noise the fit is the maximum. Otherwise it is where the search of the likelihood starts.

A part is a set of columns with unknowns of their own, such as one line of a spectrum. Each in turn is replaced by the
trial that best fits what the rest leave, as in matching pursuit (Mallat and Zhang, 1993).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import broadcast, concatenate, flatten
from estcli.graph.derivatives import directional
from estcli.graph.expr import MAX_ELEMENTS, Array, Expr, fresh_variable
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import degree, split_guards, substitute
from estcli.inference.gaussian.least_squares import LinearFit, Span, fit_columns, lengths_of, reduced
from estcli.inference.gaussian.recognize import Jacobian, affine_form, jointly_affine, normal_factor
from estcli.inference.optimize.ascent import KINK_WIDTHS, Ascent, Candidates
from estcli.inference.optimize.discrete import k_best
from estcli.inference.optimize.objective import Objective
from estcli.inference.optimize.rows import sample_rows
from estcli.inference.optimize.smoothing import smoothed
from estcli.inference.optimize.starts import MOST_CENTRED, NO_DATA, Starts, differences_in
from estcli.inference.target import Factor, ancestors_first
from estcli.inference.transforms import Layout, unconstrain
from estcli.numerics.precision import EPSILON

BATCH = 1 << 19  # numbers in the matrices of one QR call
PURSUIT_WORK = 1e5  # trials times rows, for one part
LEAST_TRIALS = 24  # for one part: enough for a few widths at each outlying run


class Projection:
    """-n/2 log(sum of squares), as a function of the coordinates that don't enter linearly."""

    def __init__(self, residuals: Expr, linear: Layout, moving: Layout, fixed: Sequence[Expr], box: np.ndarray) -> None:
        self.linear, self.moving, self.fixed, self.box = linear, moving, Layout(fixed), box
        self.rows = residuals.size
        self._last: tuple[object, LinearFit] | None = None
        self._offset = Program(substitute(residuals, {x.name: np.zeros(x.shape) for x in linear.symbols}))
        self._columns, self._slopes = (_jacobian(residuals, symbols, moving) for symbols in (linear, moving))

    def offsets(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        """[point, row]: the residuals where the linear unknowns are 0."""
        return np.broadcast_to(self._offset(self._values(x, given))[0], (len(given), self.rows))

    def design(self, x: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The offsets, and the columns [point, column, row]."""
        origin = self.linear.split(np.zeros((1, self.linear.size)))
        return self.offsets(x, given), self._columns(self._values(x, given) | origin, len(x))

    def fit(self, x: np.ndarray, given: np.ndarray) -> LinearFit:
        """With the linear unknowns kept within their ends."""
        key = x.tobytes(), given.tobytes()
        if self._last is None or self._last[0] != key:  # a climb asks for a value, and then for derivatives there
            offset, columns = self.design(x, given)
            self._last = key, fit_columns(columns, offset, self.box)
        return self._last[1]

    def solve(self, x: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The linear unknowns and the value, for any number of rows of x."""
        step = max(1, BATCH // (self.rows * (self.linear.size + 1)))
        fits = (self.fit(x[i : i + step], given[i : i + step]) for i in range(0, len(x), step))
        coefficients, totals = map(np.concatenate, zip(*((fit.coefficients, fit.total) for fit in fits), strict=True))
        value = -self.rows / 2 * np.log(totals)
        return coefficients, np.where(value < np.inf, value, -np.inf)

    def value(self, x: np.ndarray, given: np.ndarray) -> np.ndarray:
        batch, count = x.shape[:-1], int(np.prod(x.shape[:-1]))
        x, given = (np.broadcast_to(a, (*batch, a.shape[-1])).reshape(count, a.shape[-1]) for a in (x, given))
        return self.solve(x, given)[1].reshape(batch)

    def slopes(self, x: np.ndarray, given: np.ndarray, fit: LinearFit) -> np.ndarray:
        """[point, coordinate, row], with the linear unknowns held."""
        return self._slopes(self._values(x, given) | self.linear.split(fit.coefficients), len(x))

    def derivatives(self, x: np.ndarray, given: np.ndarray, basis: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Gauss-Newton, with Kaufman's (1975) Jacobian: what the free linear columns leave of the plain one."""
        fit = self.fit(x, given)
        is_free = (self.box[0] < fit.coefficients) & (fit.coefficients < self.box[1])
        slopes = self.slopes(x, given, fit)
        slopes = slopes if basis is None else basis.mT @ slopes
        size, others = self.linear.size, np.concatenate([slopes, fit.residuals[:, None]], 1)
        left = reduced(fit.columns * is_free[:, :, None], others)[:, size:, size:]
        products = -self.rows / fit.total[:, None, None] * (left.mT @ left)
        return products[:, :-1, -1], products[:, :-1, :-1]

    def _values(self, x: np.ndarray, given: np.ndarray) -> dict[str, Array]:
        return self.moving.split(x) | self.fixed.split(given)


def _partials(f: Expr, symbols: Layout) -> list[Expr]:
    """One for each component, less the terms that don't use it."""
    directions = Layout([fresh_variable(x.shape) for x in symbols.symbols])
    change = directional(f, symbols.symbols, directions.symbols)
    return [substitute(change, directions.split(unit)) for unit in np.eye(symbols.size)]


def _jacobian(f: Expr, symbols: Layout, moving: Layout) -> Callable[[Mapping[str, Array], int], np.ndarray]:
    """As `Jacobian`. In a search of like parts, whose derivatives each use one part, they are compiled one by one."""
    if not (moving.size and 2 < symbols.size <= MOST_CENTRED):
        return Jacobian(f, symbols)
    program = Program(*_partials(f, symbols), over=moving.symbols)
    return lambda values, _: np.stack(program(values), 1)


class Part(NamedTuple):
    columns: np.ndarray  # among the linear components
    places: np.ndarray  # in a point, of the unknowns that only those columns use
    program: Program  # gives the columns, [trial, column, row]


class LeastSquares(Ascent):
    """The fit of the observations to their locations. `is_exact` says that the target has the same maximisers."""

    def __init__(self, objective: Objective, terms: list[Expr], is_exact: bool, rows: int) -> None:
        self.terms, self.is_exact, self._width = terms, is_exact, fresh_variable()
        self.residuals = concatenate([sample_rows(flatten(term), rows) for term in terms])
        starts, names = Starts(objective, [self.residuals]), self.residuals.names
        self._smooth = smoothed(self.residuals, objective.names, self._width, starts.scales.size_of)
        self.linear = Layout(_linear_unknowns(objective, self.residuals))
        used = ancestors_first(objective.target.unknowns, of=names - self.linear.slices.keys())
        names |= {name for x in used for end in x.distribution.support[:2] for name in end.names}
        moving = names & {x.name for x in used} - self.linear.slices.keys()
        transform = unconstrain([x for x in objective.continuous if x.name in moving])
        self.linear_places = objective.layout.places(self.linear.symbols)
        fixed, box = [*objective.fixed, self._width], objective.box[:, self.linear_places]
        self.projection = Projection(transform.pull(self._smooth), self.linear, transform.coordinates, fixed, box)
        widths = KINK_WIDTHS[1:] if self._width.name in self._smooth.names else (0.0,)
        super().__init__(starts, transform, self.projection, self.residuals.size * (self.linear.size + 1), widths)

    @property
    def is_whole(self) -> bool:
        """Whether it fits every factor and every unknown, so that the target only weighs the rows differently."""
        return len(self.terms) == len(_varying_factors(self.objective)) and self.objective.names <= self.residuals.names

    def with_every_row(self) -> LeastSquares:
        return LeastSquares(self.objective, self.terms, self.is_exact, MAX_ELEMENTS)

    def climb(self, points: np.ndarray, limit: int = 40, floor: float | None = None) -> Candidates:
        """The linear unknowns are filled in at the end."""
        ends = (
            super().climb(points, limit, floor)
            if self.size
            else Candidates.unclimbed(points.copy(), np.empty(len(points)))
        )
        if len(points):
            fitted = self.projection.solve(self.enter(ends.points), self.given(points))
            ends.points[:, self.linear_places], ends.values[:] = fitted
        return ends

    def completed(self, points: np.ndarray) -> np.ndarray:
        """The points, with the best linear unknowns for the others."""
        if len(points):
            points[:, self.linear_places] = self.projection.solve(self.enter(points), self.given(points))[0]
        return points

    def profile_heights(self, starts: np.ndarray, table: np.ndarray) -> np.ndarray:
        """[start, data set]: the log likelihood up to a constant, with the linear unknowns solved for.

        The columns must not depend on the data, so that one matrix product fits every data set at every start.
        """
        points = np.column_stack([starts, np.tile(table[0], (len(starts), 1))])
        x, given = self.enter(points), self.given(points)
        offsets, columns = self.projection.design(x, given)
        others = np.column_stack([np.tile(starts[0], (len(table), 1)), table])
        changes = (self.projection.offsets(x[:1], self.given(others)) - offsets[0]).T  # what each data set adds
        span = Span(columns)
        shares = (span.basis.reshape(-1, len(changes)) @ changes).reshape(len(starts), span.rank, len(table))
        shares += span.basis @ offsets[..., None]
        best = -span.coefficients @ shares
        totals = np.square(offsets).sum(1)[:, None] + 2 * offsets @ changes + np.square(changes).sum(0)
        totals = np.maximum(totals - np.square(shares).sum(1), EPSILON * totals)
        low, high = self.projection.box[:, None, :, None]
        has_scale = any(x.name not in self.residuals.names for x in self.objective.continuous)
        heights = -len(changes) / 2 * np.log(totals) if has_scale else -totals / 2
        return np.where(((low <= best) & (best <= high)).all(1), heights, -np.inf)

    def decoded(self, count: int) -> np.ndarray:
        """The best points of integer least squares, if every unknown enters linearly and several are discrete."""
        lattice, middle = self.starts.lattice, self.starts.middle()
        symbols = Layout([*self.linear.symbols, *(x.symbol for x in self.objective.discrete)])
        if self.size or len(lattice.axes) < 2 or degree(self.residuals, symbols.slices) > 1:
            return middle[:0]
        offset, slopes = affine_form(self.residuals, symbols)
        values = k_best(slopes.T, offset, lattice.axes)[:count]
        points = np.repeat(middle, len(values), 0)
        points[:, lattice.places] = values
        return points

    @cached_property
    def parts(self) -> list[Part]:
        """Found by moving each unknown at a few points, and seeing which columns change."""
        if not (self.linear.size and 0 < self.size == self.places.size <= MOST_CENTRED):
            return []
        points = np.concatenate([self.starts.middle(), self.starts.draw(2, names=self.transform.values)])
        x = self.enter(points)[:, None] + np.vstack([np.zeros(self.size), 0.1 * np.diag(self._coordinate_sizes)])
        given = np.repeat(self.given(points), self.size + 1, 0)
        columns = self.projection.fit(x.reshape(-1, self.size), given).columns.reshape(
            *x.shape[:2], self.linear.size, -1
        )
        uses = (np.abs(columns[:, 1:] - columns[:, :1]) > 0).any((0, 3)).T  # [column, coordinate]
        patterns, groups = np.unique(uses, axis=0, return_inverse=True)
        is_private = patterns & (patterns.sum(0) == 1)
        found = [(np.flatnonzero(groups == i), self.places[mask]) for i, mask in enumerate(is_private) if mask.any()]
        partials, symbols = _partials(self.residuals, self.linear), self.objective.layout.symbols
        return [
            Part(chosen, places, Program(*(partials[i] for i in chosen), over=symbols))
            for chosen, places in sorted(found, key=lambda part: part[1][0])
        ]

    @property
    def _coordinate_sizes(self) -> np.ndarray:
        return np.where(self.transform.is_log, 1, self.starts.scale[self.places])

    def exchangeable(self) -> list[np.ndarray]:
        """Each set of parts that may be alike, as [part, place] with their linear unknowns too."""
        alike: dict[bytes, list[np.ndarray]] = {}
        for part in self.parts:
            places = np.sort(np.concatenate([self.linear_places[part.columns], part.places]))
            kind = np.vstack([self.objective.box[:, places], np.isin(places, part.places)])
            alike.setdefault(kind.tobytes(), []).append(places)
        return [np.array(sorted(group, key=min)) for group in alike.values() if len(group) > 1]

    def pursued(self, point: np.ndarray, grids: Mapping[int, np.ndarray]) -> np.ndarray:
        """The point with each part in turn replaced by its best trial, and last with all that helped replaced."""
        drawn, found = self.trial_values(grids), []
        for part in self.parts:
            x, given = self.enter(point[None]), self.given(point[None])
            fit = self.projection.fit(x, given)
            if not np.isfinite(fit.total[0]):
                break
            # The other parts' slopes stand for what a climb would make of them.
            slopes = self.projection.slopes(x, given, fit)[0, ~np.isin(self.places, part.places)]
            span = Span(np.vstack([np.delete(fit.columns[0], part.columns, 0), slopes]))
            left = span.outside(fit.residuals[0] - fit.coefficients[0, part.columns] @ fit.columns[0, part.columns])
            trials = self._trials(point, part, drawn, left)
            totals = self._totals(trials, part, span, left)
            found.append(trials[1 + totals[1:].argmin()])
            point = trials[totals.argmin()]
        return np.array([*found, point])

    def trial_values(self, grids: Mapping[int, np.ndarray]) -> np.ndarray:
        """Random points, from which any part may take its trials."""
        count = int(np.clip(PURSUIT_WORK / self.projection.rows, LEAST_TRIALS, 512))
        return self.starts.draw(count, names=self.transform.values, grids=grids)

    def best_trial(
        self, point: np.ndarray, part: Part, drawn: np.ndarray, span: Span, left: np.ndarray, *, is_quick: bool = False
    ) -> tuple[np.ndarray, float]:
        """The point with this part where it best fits `left`, and the sum of squares that then remains.

        `is_quick` leaves out the trials that lie at random, if others lie on the runs of large residuals.
        """
        trials = self._trials(point, part, drawn, left)[len(drawn) // 2 if is_quick and self.is_placed(part) else 1 :]
        totals = self._totals(trials, part, span, left)
        return trials[totals.argmin()], float(totals.min())

    def is_placed(self, part: Part) -> bool:
        """Whether it has a position along a column of the data, as a line has."""
        return any(place in self._centres for place in part.places)

    def _trials(self, point: np.ndarray, part: Part, drawn: np.ndarray, left: np.ndarray) -> np.ndarray:
        """The point, and then with the part drawn again. Half are moved onto runs of large residuals, at many sizes."""
        layout, rng = self.objective.layout, self.starts.rng
        trials = np.tile(point, (len(drawn), 1))
        trials[1:, part.places] = drawn[1:, part.places]
        moved = trials[len(trials) // 2 :]
        centres = {place: self._centres[place] for place in part.places if place in self._centres}
        for place, program in centres.items():
            difference, slope = program(layout.split(point))
            at_rows = point[place] - difference / slope
            order = np.argsort(at_rows)
            first, last = rng.permutation(np.resize(_outlying_runs(left[order]), (len(moved), 2))).T
            moved[:, place] = at_rows[order[(first + last) // 2]]
            share = (at_rows[order[last]] - at_rows[order[first]]) / np.ptp(at_rows)
            for other in sorted({*part.places.tolist()} - {*centres}):
                # A run of a given share of the range suggests a width, a rate or a variance.
                power = rng.choice([1, 1, -1, 2, -2], len(moved))
                moved[:, other] = (
                    self.starts.scales.sizes[1, other] * (share * rng.uniform(0.5, 3, len(moved))) ** power
                )
        return np.vstack([point, self.starts.admitted(trials[1:])])

    @property
    def has_centres(self) -> bool:
        return bool(self._centres)

    @cached_property
    def _centres(self) -> dict[int, Program]:
        """For each component that is compared with a column of the data, that difference and its slope."""
        found, layout = {}, self.objective.layout
        point = self.starts.middle()[0]
        point[self.places] += 1e-3 * self.starts.scale[self.places] * np.sqrt(2 + np.arange(self.places.size))  # off 0
        for x in layout.symbols:
            nodes = differences_in([self.residuals], x.name) if x.name in self.transform.values else []
            direction, units = fresh_variable(x.shape), np.eye(x.size).reshape(x.size, *x.shape)
            for node in (node for node in nodes if node.shape == self.residuals.shape):
                slope = directional(node, [x], [direction])
                # In (x - c[0]) / w the slope of c[1] is 0 by its value, though not by its form.
                is_used = Program(slope, over=[direction])(layout.split(point) | {direction.name: units})[0].any(1)
                for place, unit in zip(layout.places([x])[is_used], units[is_used], strict=True):
                    found[place] = Program(node, substitute(slope, {direction.name: unit}))
        return found

    def _totals(self, trials: np.ndarray, part: Part, span: Span, left: np.ndarray) -> np.ndarray:
        """The sum of squares that each trial's columns, less their share in `span`, leave of `left`."""
        columns = np.stack(part.program(self.objective.layout.split(trials)), 1)
        offset, box = np.broadcast_to(left, (len(columns), left.size)), self.projection.box[:, part.columns]
        return np.fmin(fit_columns(span.outside(columns), offset, box, lengths_of(columns)).total, np.inf)


def _outlying_runs(residuals: np.ndarray) -> np.ndarray:
    """The first and last row of the runs with the highest and lowest standardised sums: a scan statistic."""
    totals, runs, scores = np.append(0, np.cumsum(residuals - residuals.mean())), [], []
    for length in 2 ** np.arange(1, max(2, int(np.log2(residuals.size)) - 1)):
        sums = (totals[length:] - totals[:-length]) / np.sqrt(length)
        runs.append([(first, first + length - 1) for first in (sums.argmin(), sums.argmax())])
        scores.append([-sums.min(), sums.max()])
    best = np.argsort(-np.array(scores), axis=0)[:2]
    return np.array(runs)[best, [0, 1]].reshape(-1, 2)


def least_squares(starts: Starts, data: np.ndarray = NO_DATA) -> LeastSquares | None:
    """The fit that the likelihood suggests, if a location in it varies from draw to draw."""
    objective = starts.objective
    factors = _varying_factors(objective)
    locations = {factor: _location(factor) for factor in factors if factor.prior_of is None}
    located = {f: x for f, x in locations.items() if x is not None and x.names & objective.unknowns.slices.keys()}
    if all(location.size == 1 for location in located.values()):
        return None
    if objective.kinks and not any(_linear_unknowns(objective, x) for x in located.values()):
        return None  # Gauss-Newton steps don't see a kink's curvature, and would gain nothing in return
    normals = [normal for normal in map(normal_factor, factors) if normal and normal.law.sd is not None]
    spreads = [normal.law.sd for normal in normals if normal.law.sd is not None]
    if len(normals) == len(factors) and all(sd.is_constant for sd in spreads):
        return LeastSquares(objective, [normal.whitened for normal in normals], True, objective.sample_rows)
    is_exact = len(normals) == len(factors) == spreads[0].size == 1 if spreads else False
    is_exact = is_exact and spreads[0].names.isdisjoint(normals[0].residual.names)
    middle = objective.layout.split(starts.middle(data)[0])
    terms = [_residuals(factor, location, middle) for factor, location in located.items()]
    return LeastSquares(objective, terms, is_exact, objective.sample_rows)


def _varying_factors(objective: Objective) -> list[Factor]:
    return [factor for factor in objective.target.factors if split_guards(factor.log_value)[0].names]


def _location(factor: Factor) -> Expr | None:
    if factor.distribution is None or factor.value is None:
        return None
    form = factor.distribution.location_scale()
    if form is not None:
        return form[0]
    # A count's one parameter may be its mean, as a Poisson rate is.
    first, *others = factor.distribution.ingredients()
    is_count = factor.distribution.support.step is not None and not others
    return first if is_count and isinstance(first, Expr) and factor.distribution.mean() is first else None


def _residuals(factor: Factor, location: Expr, middle: dict[str, Array]) -> Expr:
    """Weighted by the noise at a plain point or, for counts, by the Poisson noise of what was seen."""
    law, value = factor.distribution, factor.value
    assert law is not None and value is not None
    gaussian, weights = law.gaussian(), 1.0
    if gaussian is not None and gaussian.sd is not None and gaussian.sd.names.isdisjoint(location.names):
        weights = np.nan_to_num(1 / evaluate(gaussian.sd, middle), nan=1, posinf=1)
    elif law.support.high.equals(np.inf) and law.support.step is not None and value.is_constant:
        weights = 1 / np.sqrt(np.abs(value.value) + 1 + np.abs(value.value).mean() / 10)
    if factor.counts is not None:
        weights = weights * np.sqrt(factor.counts).reshape(factor.counts.shape + (1,) * len(law.event_shape))
    return broadcast((value - location) * weights, value.shape)


def _linear_unknowns(objective: Objective, residuals: Expr) -> list[Expr]:
    """Unknowns in which the residuals are jointly affine, and whose supports are plain ranges. Lists go first."""
    tied: set[str] = set()
    for x in objective.target.unknowns:
        support = x.distribution.support
        if support.ties_entries or support.low.names or support.high.names:
            tied |= {x.name} | support.low.names | support.high.names
    plain = [x for x in objective.continuous if x.name in residuals.names - tied]
    return [x.symbol for x in jointly_affine([residuals], plain)]
