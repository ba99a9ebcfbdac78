"""A target with its latent lists integrated out group by group, and their means given the unknowns that are left."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints, narrow_peaks
from estcli.graph.arithmetic import GUARDS, absolute, sqrt, square, where
from estcli.graph.arrays import concatenate, flatten, rearrange
from estcli.graph.expr import Expr, Operation, Sign, constant, fresh_variable, reshape
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import substitute
from estcli.graph.sums import total
from estcli.inference.factorize import connected
from estcli.inference.groups.coordinates import standardized
from estcli.inference.groups.integrals import Values
from estcli.inference.groups.nesting import Nest, Part
from estcli.inference.groups.rules import Effort
from estcli.inference.groups.terms import Entangled, Term, as_coordinate, as_term, as_terms, fingerprints, summands
from estcli.inference.target import Target, Variable
from estcli.method import Method
from estcli.numerics.precision import EPSILON

SAMPLE_ROWS = 1000  # of the groups on which a search climbs, before it finishes on them all
LEAST_SAMPLE = 30  # groups: fewer say little of their spread
SLOW = 100.0  # times the error that smooth integrands are left with
TRIALS = 2  # random values of the unknowns, beside the middle of their ranges
PART_ROWS = 1 << 14  # that share a lattice. Their values at one node stay in the cache
WORST_CHANGE = 1e-6  # relative, of a conditional mean and sd under finer rules

WHY = "Given the other unknowns, the entries of a list fall into small independent groups."
QUADRATURE, SUMS = Method("adaptive quadrature group by group", WHY), Method("sums group by group", WHY)


def by_groups(target: Target, latent: Sequence[Variable], *, is_quick: bool = False) -> Elimination | None:
    """None unless these lists fall into small groups, or groups within groups."""
    try:
        return Elimination(target, latent, Effort(is_quick))
    except Entangled:
        return None


class Elimination:
    """`rest` is the target over the other unknowns."""

    def __init__(self, target: Target, latent: Sequence[Variable], effort: Effort) -> None:
        self._effort = effort
        self._standard = standard = standardized(target, latent)
        supports, self.names = standard.supports, [x.name for x in latent]
        free, lists = summands(standard.log_value, {symbol.name for symbol in supports})
        self._coordinates = [as_coordinate(symbol, support, lists) for symbol, support in supports.items()]
        continuous = [x.name for x in self._coordinates if x.support is None]
        self._may_be_rough = any(point.source.op not in GUARDS for point in breakpoints(lists, continuous, PIECEWISE))
        terms = as_terms(lists, self._coordinates)
        free = sum((total(term.rows) for term in terms if not term.units), free)
        self._sets = [
            (
                [term for term in terms if not term.units.keys().isdisjoint(linked)],
                [x for x in self._coordinates if x.name in linked],
            )
            for linked in connected([x.name for x in self._coordinates], [term.units for term in terms])
        ]
        if not all(terms for terms, _ in self._sets):
            raise Entangled
        self._groups = [_Groups(Nest(*each, effort)) for each in self._sets]
        self.log_value = sum((groups.log_value for groups in self._groups), constant(0))
        self.is_exact = all(groups.whole.is_exact for groups in self._groups)
        self.rest, self.method = standard.marginal(free + self.log_value), QUADRATURE if continuous else SUMS

    @cached_property
    def finer(self) -> Elimination:
        """The same by rules of half the step, which also reach further."""
        finer = copy.copy(self)
        finer._groups = [_Groups(Nest(*each, self._effort._replace(is_finer=True))) for each in self._sets]
        finer.log_value = sum((groups.log_value for groups in finer._groups), constant(0))
        return finer

    def error(self, values: Values) -> np.ndarray:
        """Of the log value: twice its change under rules of half the step, and the mass below the floor of both."""
        if self.is_exact or not values.keys() >= self.log_value.names:
            return np.zeros(())
        value, finer = Program(self.log_value, self.finer.log_value)(values)
        floors = sum(groups.whole.accuracy for groups in self._groups)
        error = 2 * np.abs(finer - value) + floors + 16 * EPSILON * np.abs(value)
        # A rule that converges so slowly has a kink between its nodes, which its derivatives know nothing of.
        return np.where(self._may_be_rough & (error > SLOW * floors), np.inf, error)

    def check_kinks(self) -> None:
        """Refuse at once, and not after a search, if they spoil the rules wherever those are tried."""
        from estcli.inference.optimize import scatter

        if self._may_be_rough and self.rest.unknowns and np.isinf(self.error(scatter(self.rest, TRIALS))).all():
            raise NotConverged(
                f"The integral over `{self.names[0]}` has several kinks in one group, which its rules can't follow."
                " Use a smooth law, such as `student_t` or `logistic` for `laplace`, or `mmse`, which samples."
            )

    def deviations(self) -> Expr:
        return constant([]) if self.is_exact else flatten(2 * (self.finer.log_value - self.log_value))

    def is_smooth(self, quantity: Expr) -> bool:
        """Whether it has no jump, kink, pole or narrow peak within the supports, which a rule might step over."""
        supports = {x.name: x.distribution.support for x in self.rest.unknowns}
        signs = {name: Sign.POSITIVE for name, s in supports.items() if s.low.equals(0) and not s.is_discrete}
        pulled = self._standard.pull(quantity)
        if breakpoints([pulled], pulled.names, known=lambda name: signs.get(name, Sign.ANY)):
            return False
        return all(point.source.op and point.source.op.is_increasing for point in narrow_peaks([pulled], pulled.names))

    def mean(self, quantity: Expr) -> Expr | None:
        """Given the other unknowns. None if an entry uses several groups."""
        rows = flatten(self._standard.pull(quantity))
        try:
            for groups in self._groups:
                rows = groups.mean(as_term(rows, groups.whole.coordinates))
        except Entangled:
            return None
        return reshape(rows, quantity.shape)

    def moments(self, quantity: Expr) -> tuple[Expr, Expr] | None:
        """The mean and the variance of each entry."""
        centre = fresh_variable(quantity.shape)
        mean, variance = self.mean(quantity), self.mean(square(quantity - centre))
        return None if mean is None or variance is None else (mean, substitute(variance, {centre.name: mean}))

    def checked_moments(self, quantity: Expr) -> tuple[Expr, Expr] | None:
        """NaN where they move with the rules' reach, as they do in a heavy tail."""
        finer, change = (self if self.is_exact else self.finer).moments(quantity), self.change(quantity)
        if finer is None or change is None:
            return None
        is_settled = change <= WORST_CHANGE * (sqrt(finer[1]) + absolute(finer[0]))
        return where(is_settled, finer[0], np.nan), where(is_settled, finer[1], np.nan)

    def change(self, quantity: Expr) -> Expr | None:
        """Of each entry's mean and sd together, under rules of half the step."""
        found, finer = self.moments(quantity), None if self.is_exact else self.finer.moments(quantity)
        if found is None or finer is None:
            return found and constant(np.zeros(quantity.shape))
        return absolute(finer[0] - found[0]) + absolute(sqrt(finer[1]) - sqrt(found[1]))

    def distinct(self, quantity: Expr) -> tuple[np.ndarray, np.ndarray]:
        """Whether each entry is the first with its law, and which of those first ones each entry is like."""
        numbers = {name: places for groups in self._groups for name, places in groups.places().items()}
        codes = fingerprints(flatten(self._standard.pull(quantity)), numbers)
        _, firsts, kinds = np.unique(codes, return_index=True, return_inverse=True)
        is_first = np.isin(np.arange(len(codes)), firsts)
        return is_first, np.cumsum(is_first)[firsts[kinds]] - 1

    @property
    def is_entrywise(self) -> bool:
        """Whether it is of one list, each entry of which has a smooth integral or a sum of its own."""
        return len(self.names) == 1 and self._groups[0].whole.entrywise is not None and not self._may_be_rough

    def draw(self, rng: np.random.Generator, values: Values, shape: tuple[int, int], *, is_joint: bool) -> np.ndarray:
        """Of such a list, as [copy, value of the others, *its shape]. Equal groups share draws, unless `is_joint`."""
        (groups,), (x,) = self._groups, self._coordinates
        u = np.empty((*shape, x.units))
        for nest, members in [(groups.whole, slice(None))] if is_joint else [part[:2] for part in groups.parts]:
            assert nest.entrywise is not None
            u[..., members] = nest.entrywise.draw(rng, values, shape)
        u = (u if is_joint else u[..., groups.representatives]).reshape(*shape, *x.symbol.shape)
        return evaluate(self._standard.values.get(self.names[0], x.symbol), {**values, x.name: u})


class _Groups:
    """A nest as parts of moderate size, which hold each distinct group once. The first is a random sample of them."""

    def __init__(self, whole: Nest) -> None:
        self.whole, self.representatives = whole, np.arange(whole.count)
        self.parts = [Part(whole, self.representatives, lambda term, _: term)]
        representatives = self.representatives if whole.is_exact else whole.representatives()
        rows = np.max([np.bincount(whole.groups_of(term), minlength=whole.count) for term in whole.terms], 0)
        distinct = np.random.default_rng(0).permutation(np.unique(representatives))
        ends = np.cumsum(rows[distinct])
        first = max(LEAST_SAMPLE, int(np.searchsorted(ends, SAMPLE_ROWS)))
        cuts = (
            [first, *np.searchsorted(ends, np.arange(PART_ROWS, ends[-1], PART_ROWS))] if len(ends) > 2 * first else []
        )
        if not whole.is_exact and (cuts or 2 * len(distinct) < whole.count):
            with contextlib.suppress(Entangled):
                pieces = np.split(distinct, sorted({cut for cut in cuts if first <= cut < len(ends)}))
                self.parts = [whole.only(np.sort(piece), representatives) for piece in pieces]
                self.representatives = representatives
        copies = np.bincount(self.representatives)
        totals = [total(part.nest.log_totals, 1.0 * copies[part.groups]) for part in self.parts]
        if len(totals) > 1:
            share = copies[self.parts[0].groups].sum() / whole.count
            totals = [in_sample(x, 0 if i else 1 / share) for i, x in enumerate(totals)]
        self.log_value = sum(totals, constant(0))

    def places(self) -> dict[str, np.ndarray]:
        """For each entry of each coordinate, the place of the one that represents it."""
        if self.whole.is_nested:
            return {}
        return {x.name: x.places(self.representatives) for x in self.whole.coordinates}

    def mean(self, term: Term) -> Expr:
        if not term.units:
            return term.rows
        self.whole.mean(term)  # it raises if a row uses several groups
        groups = self.representatives[self.whole.groups_of(term)]
        shares = [(part, np.flatnonzero(np.isin(groups, part.groups))) for part in self.parts]
        shares = [(part, rows) for part, rows in shares if rows.size]
        means = concatenate([part.nest.mean(part.cut(term, rows)) for part, rows in shares])
        order = np.argsort(np.concatenate([rows for _, rows in shares]))
        return rearrange(means, lambda entries: entries[order])


def in_sample(x: Expr, weight: float) -> Expr:
    """x itself, which an estimate from a sample of the rows counts with this weight."""
    return Operation("in_sample", lambda value: value, lambda *_: (1,), estimate=lambda value: weight * value)(x)
