"""Sequences whose means are linear in each other, and whose variances are free of them.

Normal ones have a normal posterior. For any others, the same algebra gives the best linear estimate.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from estcli.distributions.base import Distribution
from estcli.distributions.bounded import Flat
from estcli.errors import NoAnswer, NotConverged
from estcli.graph.analysis.breakpoints import JUMPS, breakpoints
from estcli.graph.arithmetic import guard, maximum, sqrt, square
from estcli.graph.arrays import concatenate, flatten, stack, sum_last, sum_to
from estcli.graph.derivatives import derivative, gradient
from estcli.graph.expr import Array, Expr, Operation, Shape, Singularity, apply, constant, fresh_variable, reshape
from estcli.graph.matrices import diagonal
from estcli.graph.program import Program, evaluate
from estcli.graph.rows import NoTemplate, by_rows
from estcli.graph.special.normal import Phi
from estcli.graph.stepwise import identity, steps_last
from estcli.graph.structure import degree, degrees, entry, is_same, rewrite, substitute
from estcli.inference.chains.chain import Chain, Law
from estcli.inference.chains.state_space import (
    SINGULAR,
    Equation,
    StateSpace,
    at_origin,
    root_of,
    scaled_eigen,
    slopes_of,
)
from estcli.inference.chains.terms import Draws, Slot, Term, Window, in_order
from estcli.inference.integrate.events import event_margin
from estcli.inference.target import Target
from estcli.method import Method
from estcli.numerics.precision import EPSILON, TINY

MOST_TOTALS = 16  # entries of a quantity that reaches over many steps, each of which joins the state
FARTHEST = 10.0  # in sd: a function that is monotone so far has the quantiles of one that is so everywhere
INTEGRAL_ACCURACY = 1e-9
ROUGHEST = 1e-3  # the relative rounding error of a result that is still given

SMOOTHER = Method(
    "Kalman smoother", "The chain is linear, so each step's estimate from all the readings follows from two recursions."
)
FILTER = Method("Kalman filter", "The chain is linear, so each step's estimate follows from the last and the reading.")

_semidefinite = Operation(
    "semidefinite",
    lambda cov: scaled_eigen(cov)[0][..., 0] + 1e3 * SINGULAR,
    pullback=lambda node, *_: constant(np.zeros(node.args[0].shape)),
)


def _is_flat(law: Distribution) -> bool:
    return type(law) is Flat and law.low.equals(-np.inf) and law.high.equals(np.inf)


def is_linear_kind(law: Distribution, *, by_moments: bool) -> bool:
    return _is_flat(law) or (law.is_proper if by_moments else law.gaussian() is not None)


def _affine_inside(quantity: Expr, names: frozenset[str]) -> Expr | None:
    """The one affine part of which the quantity is a function, entry by entry."""
    found, parts, pending = degrees([quantity], names), list[Expr](), [quantity]
    while pending:
        node = pending.pop()
        if found[node] == 1:
            parts.append(node)
        elif found[node] and node.op is not None and node.op.partials:
            pending += node.args
        elif found[node]:
            return None
    return parts[0] if all(is_same(parts[0], other) for other in parts) else None


class LinearChain(Chain):
    def __init__(self, target: Target, window: Window, *, is_filtered: bool = False, by_moments: bool = False) -> None:
        super().__init__(target, window, is_filtered=is_filtered)
        self.method, self.by_moments = FILTER if is_filtered else SMOOTHER, by_moments
        self.definitions: list[Equation] = []
        self.readings: list[Equation] = []
        self._legal = constant(0)
        for factor in self.states.factors(self.factors):
            equations = self.definitions if factor.prior_of in self.window.names else self.readings
            for draws in self.window.draws_of(factor):
                equations += self._equations(draws, factor.prior_of)
        self._model = StateSpace(self.window, self.definitions, self.readings)

    def _equations(self, draws: Draws, prior_of: str | None) -> Iterator[Equation]:
        law, event, is_definition = draws.law, draws.law.event_shape, prior_of in self.window.names
        if not is_linear_kind(law, by_moments=self.by_moments):
            raise NoTemplate
        formulas: list[tuple[Expr, Shape]] = [(draws.value, event)]
        if not _is_flat(law):
            formulas += [(law.mean(), event), (law.variance(), event + event)]
            self._guard(draws)
        is_constant = any(x.name == prior_of for x in self.window.constants)
        for term in self.window.terms_of_draws(draws, formulas, is_first=is_constant):
            value, *moments = term.templates
            if not moments and (len(term.steps) > 1 or not is_definition):
                raise NoTemplate
            if not moments:
                yield Equation(term, flatten(value), constant(np.zeros(value.size)), None)
            elif degree(moments[0], [slot.symbol.name for slot in term.slots]) <= 1:
                cov = reshape(self._free_of_slots(moments[1], term), (value.size, value.size))
                yield Equation(term, flatten(value), flatten(moments[0]), cov)
            else:
                raise NoTemplate

    def _free_of_slots(self, cov: Expr, term: Term) -> Expr:
        """The variance of `uniform(x - 3, x + 3)` names x, but is a polynomial that doesn't move with it."""
        names = [slot.symbol.name for slot in term.slots]
        if cov.names.isdisjoint(names):
            return cov
        trial = dict(zip(names, np.random.default_rng(0).uniform(1, 2, len(names)), strict=True))
        here, there = (by_rows(x, term.feeds) for x in (at_origin(cov, term.slots), substitute(cov, trial)))
        if degree(cov, names) > 2 or here.names or not np.allclose(here.value, there.value, 1e-10, 0):
            raise NoTemplate
        return at_origin(cov, term.slots)

    def _guard(self, draws: Draws) -> None:
        """Any noise may be 0, or singular, since the chain's other noises can still give the readings a density."""
        law = draws.law
        margins = [condition.margin for condition in law.conditions()]
        if law.event_shape and law.gaussian() and (cov := law.variance()).names:
            margins = [diagonal(cov), apply(_semidefinite, (cov,), ())]
        for margin in margins:
            rows = by_rows(margin, draws.feeds or {})
            if rows.names.isdisjoint(self.window.names):
                self._legal += sum_to(guard(0, rows), ())

    @cached_property
    def log_total(self) -> Expr:
        return self._model.log_total + self._legal

    def check(self) -> None:
        kalman = self._model.kalman
        if self._legal.value < 0:
            raise NoAnswer(
                "impossible_observation", "At some step the chain has a variance or a `cov` that is illegal."
            )
        if self.by_moments and not all(np.isfinite(x.value).all() for run in kalman.runs for x in run[1:]):
            raise NoAnswer(
                "no_variance", "A step of the chain has no finite variance, so there is no linear estimator."
            )
        if not np.isfinite(kalman.gram.value).all():
            raise NotConverged(
                "The chain's recursion overflows, or a reading has no noise given the state before it."
                " Give such a reading a small sd."
            )
        if len(kalman.precisions) and self._model.start.free.any():
            raise NoAnswer(
                "improper_posterior",
                "The readings don't settle the chain's flat start. Give it a proper prior, or add readings.",
            )

    def rounding(self, values: Mapping[str, Array]) -> float:
        found = self._model.rounding(values, is_filtered=self.is_filtered)
        if not found < ROUGHEST:
            raise NotConverged("The chain's covariances span too many orders of size for doubles to hold them.")
        return found

    def law_of(self, quantity: Expr) -> Law | None:
        quantity = self.states.in_states(quantity)
        if degree(quantity, self.window.names) > 1:
            return None if self.by_moments else self._of_function(quantity)
        try:
            return self._of_entries(quantity)
        except NoTemplate:
            pass
        try:
            return self._of_totals(quantity) if quantity.size <= MOST_TOTALS else None
        except NoTemplate:
            return None

    def _of_function(self, quantity: Expr) -> Law | None:
        """Where each entry is a function of one normal value, its moments are integrals over that."""
        from estcli.univariate.nodes import expectation

        if (margin := event_margin(quantity)) is not None and (law := self.law_of(margin)) and law.is_normal:
            score = law.mean / sqrt(law.variance + TINY)
            has_spread = law.variance.names or law.variance.value.all()
            return Law(Phi(-score), Phi(score) * Phi(-score)) if has_spread else None
        inner = _affine_inside(quantity, self.window.names)
        if inner is None or not (self.is_fixed and quantity.names <= self.window.names):
            return None
        law = self.law_of(inner)
        if law is None or not np.isfinite(law.variance.value).all():
            return None
        z, sd = fresh_variable(), sqrt(law.variance)
        (g,) = rewrite([quantity], lambda node: law.mean + sd * z if is_same(node, inner) else node)
        mean = expectation(g, -0.5 * square(z), z, -np.inf, np.inf)
        variance = expectation(square(g - mean), -0.5 * square(z), z, -np.inf, np.inf)
        ((least, most),) = Program(derivative(g, z)).bounds({z.name: -FARTHEST}, {z.name: FARTHEST})
        is_monotone = ((least >= 0) | (most <= 0)).all() and not breakpoints([g], z.names, {*JUMPS, Singularity.POLE})
        direction = np.where(least >= 0, 1.0, -1.0)

        def quantile(score: float) -> Array:
            below, above = evaluate(g, {z.name: np.array([-score, score])})
            return np.where(direction > 0, above, below)

        return Law(mean, variance, quantile=quantile if is_monotone else None, accuracy=INTEGRAL_ACCURACY)

    def _of_entries(self, quantity: Expr) -> Law:
        terms = self.window.terms_of(quantity)
        model = self._model.holding([slot for term in terms for slot in term.slots])
        means, variances = [], []
        for term in terms:
            template, slots = flatten(term.templates[0]), term.slots or model.slots[:1]
            slopes = steps_last(by_rows(slopes_of(template, slots, slots), term.feeds))
            mean, cov = model.law_at(slots, slopes, term.steps, is_filtered=self.is_filtered)
            means.append(flatten(mean) + flatten(by_rows(at_origin(template, slots), term.feeds)))
            variances.append(maximum(flatten(cov), 0))
        return Law(in_order(terms, means, quantity.shape), in_order(terms, variances, quantity.shape), is_normal=True)

    def _of_totals(self, quantity: Expr) -> Law:
        """Each entry is a further component of the state, which adds up its part of each step."""
        window, count, steps = self.window, self.window.count, np.arange(self.window.count)
        origin = {x.name: np.zeros(x.shape) for x in window.unknowns}
        slots = [Slot(0, i) for i in range(window.size + quantity.size)]
        definitions = list(self.definitions)
        for i, own in enumerate(slots[window.size :]):
            slopes = [substitute(x, origin) for x in gradient(entry(quantity, i), [x.symbol for x in window.unknowns])]
            rows = [reshape(x, (count, x.size // count)) for x in slopes[: len(window.sequences)]]
            rows += [flatten(x) * (steps == count - 1)[:, None] for x in slopes[len(window.sequences) :]]
            feeds = {fresh_variable(x.shape[1:]): x for x in rows}
            mean = sum_last(concatenate(list(feeds)) * stack([slot.symbol for slot in slots[: window.size]]))
            term = Term(steps, steps, [], feeds, slots)
            definitions.append(Equation(term, flatten(own.symbol), flatten(mean), constant([[0.0]])))
        model = StateSpace(window, definitions, self.readings, quantity.size)
        mean, cov = model.law_at(slots[window.size :], identity(quantity.size), steps[-1:], is_filtered=True)
        variance = maximum(diagonal(reshape(cov, cov.shape[:2])), 0)
        return Law(
            reshape(mean, quantity.shape) + substitute(quantity, origin), reshape(variance, quantity.shape), True
        )

    def mode(self) -> dict[str, Expr]:
        return {x.name: self._of_entries(x.symbol).mean for x in self.window.unknowns}

    def covariance_of_constants(self) -> Expr:
        slots = [Slot(0, i) for i in range(self.window.moving, self.window.size)]
        last = np.array([self.window.count - 1])
        cov = self._model.law_at(slots, identity(len(slots)), last, is_filtered=self.is_filtered).cov
        return reshape(cov, cov.shape[:2])

    def paths(self, rng: np.random.Generator, values: Mapping[str, Array], count: int) -> dict[str, Array]:
        states, found = self._model.draw(rng, values, count), {}
        for x in self.window.unknowns:
            own = states[..., self.window.components[x.name]]
            found[x.name] = (own if x in self.window.sequences else own[:, :, -1]).reshape(own.shape[:2] + x.shape)
        return found

    def entries_drawn(self, quantity: Expr, rng: np.random.Generator, count: int) -> np.ndarray:
        """[draw, entry], each entry from the normal law of the few slots that it uses. The chain is fixed."""
        found = np.empty((count, quantity.size))
        for term in self.window.terms_of(self.states.in_states(quantity)):
            slots = term.slots or self._model.slots[:1]
            law = self._model.holding(slots).law_at(
                slots, identity(len(slots)), term.steps, is_filtered=self.is_filtered
            )
            mean, cov = (np.moveaxis(x.value, -1, 0) for x in law)
            values = mean + root_of(cov) @ rng.standard_normal((len(term.steps), len(slots), count))
            known = {slot.symbol.name: x for slot, x in zip(slots, values.transpose(1, 2, 0), strict=True)}
            found[:, term.rows] = evaluate(term.templates[0], known | {x.name: v.value for x, v in term.feeds.items()})
        return found

    def residual_rounding(self) -> float:
        """Of the log total of a fixed chain: each residual has the rounding of its reading, in units of the noise."""
        runs = self._model.kalman.runs
        squares = [(run.y.value[:, 0] ** 2 / np.einsum("iin->in", run.R.value), run.length) for run in runs]
        return float(8 * EPSILON * np.sqrt(sum(np.nan_to_num(x, posinf=0).sum(0).mean() * n for x, n in squares)))
