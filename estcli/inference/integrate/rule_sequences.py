"""Sequences of ever finer rules, and which of them suit a density. A question is put to one until its rules agree."""

from __future__ import annotations

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.graph.analysis.breakpoints import is_periodic
from estcli.inference.integrate.cubature import Lattices
from estcli.inference.integrate.integrand import Integrand, case_count
from estcli.inference.integrate.laplace import Modes
from estcli.inference.integrate.locate import Located
from estcli.inference.integrate.nested import MOST_NESTED, NestedRules, OverBudget
from estcli.inference.integrate.points import Points
from estcli.inference.integrate.product import GROWTH, Products
from estcli.method import Method
from estcli.numerics.precision import EPSILON

# By the number of coordinates.
DEPTHS = {1: 36.0, 2: 30.0, 3: 24.0}  # how far below the peak the log of the integrand is followed
POINTS = {1: 4e3, 2: 2.5e5, 3: 2e6}  # the most in one lattice about one mode
LEAST_POINTS = {1: 5e2, 2: 6e3, 3: 3e4}  # that are affordable however costly each one is
MOST_POINTS = 5e6
FEW_MODES, MODE_DEPTH = 3, 20.0  # so many, within this of the heaviest's log mass, are best served by a lattice each
CHEAP_POINTS = 1e5  # in a first product rule, up to which it is used for any periodic density
PRODUCT_POINTS, MOST_PRODUCT_POINTS = 2e6, 2e7  # as a rule, and where the modes are so sharp that the first needs more
RULE_WORK = 3e9  # elementwise operations for one rule
SEED_WORK = 5e7  # on the points along the rays, from which a lattice also grows
CHEAP_WORK = 3e7  # in a rule, past which less is asked of it
MOST_LINEAR_NUMBERS = 4e7  # in the linear part's laws at all of a rule's points
SLOW = 0.2  # a ratio of successive changes: that of an error in the fifth power of the step
LUCKY = 0.03  # a ratio that an adaptive rule, whose tolerance falls a hundredfold, beats only by chance beside a cut

Question = Callable[[Points, "np.ndarray | None"], tuple[np.ndarray, np.ndarray]]  # last answer -> answer, scale


class Answer(NamedTuple):
    value: np.ndarray
    scale: np.ndarray
    change: float  # in units of the scale
    points: Points

    def excludes(self, other: Answer) -> bool:
        return _change(other.value, self.value, self.scale) > 10 * (self.change + other.change)


class Rules(ABC):
    """A sequence of ever finer rules, each made when it is first asked for."""

    method: Method
    follows_kinks = False

    def __init__(self, located: Located) -> None:
        self.located, self.rules, self._is_exhausted = located, list[Points](), False

    @abstractmethod
    def pilot(self) -> Points | None:
        """A rough rule for the density alone, which needs no scales. None if there is none within the budget."""

    @abstractmethod
    def _next(self) -> Points | None:
        """None once the budget is spent."""

    def _affordable(self, least: float) -> float:
        """The points in one rule that time and memory allow: `least` are affordable however costly each one is."""
        integrand = self.located.integrand
        storable = MOST_LINEAR_NUMBERS / integrand.linear.numbers if integrand.linear else np.inf
        return min(max(least, RULE_WORK / integrand.work), storable)

    def _first_for(self, needed: int) -> int:
        """The number of the rule to start from, for a question that must be put to at least `needed` of them."""
        return max(0, len(self.rules) - needed)

    def _from_coarse_to_fine(self, needed: int) -> Iterator[Points]:
        for number in itertools.count(self._first_for(needed)):
            if number == len(self.rules):
                points = None if self._is_exhausted else self._next()
                if points is None:
                    self._is_exhausted = True
                    return
                self.rules.append(points)
            yield self.rules[number]

    def refine(
        self, ask: Question, guess: np.ndarray | None, tolerance: float, enough: float, *, is_kinked: bool, is_cut: bool
    ) -> Answer | None:
        """Take ever finer rules until two agree, or three where the changes fall slowly and so may be erratic.

        Where the budget ends first, the error is taken to fall only slowly. A question `is_cut` by a kink, or by the
        edge of an event.
        """
        is_erratic, answer, changes = is_kinked and not self.follows_kinks, None, list[float]()
        with contextlib.suppress(OverBudget):
            for count, points in enumerate(self._from_coarse_to_fine(3 if is_erratic else 2)):
                value, scale = ask(points, guess)
                if count and guess is not None:
                    change = _change(value, guess, scale)
                    before = changes[-1] if changes else np.inf if is_erratic else 0.0
                    is_slow = is_erratic or (len(changes) > 1 and before > SLOW * changes[-2])
                    error = max(change, before if is_slow else LUCKY * before * (self.follows_kinks and is_cut))
                    if error <= min(enough, tolerance * max(1, points.cost / CHEAP_WORK) ** 2):
                        return Answer(value, scale, error, points)
                    earlier = before if is_slow and before < np.inf else min(before / 2, 10 * change)
                    answer = Answer(value, scale, max(2 * change, earlier), points)
                    changes.append(change)
                guess = value
        return answer


def _change(value: np.ndarray, before: np.ndarray, scale: np.ndarray) -> float:
    """The greatest, in units of the scale, beyond what rounding explains."""
    if (np.isfinite(value) != np.isfinite(before)).any():
        return np.inf
    gaps = np.abs(value - before) - 8 * EPSILON * np.abs(value)
    return float(np.max(gaps / scale, initial=0, where=gaps > 0))


def depth_of(integrand: Integrand) -> float:
    """Mass that is a tenth of the density's own error isn't worth following."""
    return min(DEPTHS.get(integrand.size, np.inf), np.log(10 / integrand.accuracy) if integrand.accuracy else np.inf)


class _Trapezoids(Rules):
    method = Method(
        "trapezoid cubature", "At most three continuous unknowns need integrating, and their density is smooth."
    )

    def __init__(self, located: Located, most: float = MOST_POINTS) -> None:
        super().__init__(located)
        integrand, modes, tails = located.integrand, located.modes, located.tails
        size = integrand.size
        floor = np.max(modes.log_peak + modes.log_volume) - depth_of(integrand)
        heavy_modes = np.exp(np.minimum(0, modes.log_mass - floor - depth_of(integrand) / 2)).sum()
        wanted = POINTS[size] * max(1, heavy_modes / 4) + 10 * modes.size
        budget = min(wanted, self._affordable(LEAST_POINTS[size]), most)
        self._lattices = Lattices(integrand, modes, np.full(case_count(integrand.cases), floor), budget)
        if tails and tails.integrand is integrand:
            # The nearest come first. A costly density comes from many rows, which leave no mass far out.
            self._lattices.seeds = [(tails.case, tails.far_points()[: int(SEED_WORK / integrand.work)])]

    @cached_property
    def _first(self) -> Points | None:
        rules = map(self._lattices.first, (1.0, 1.8))
        return next((rule for rule in rules if rule and not self._lattices.is_lost.any()), None)

    def pilot(self) -> Points | None:
        return self._first

    def _next(self) -> Points | None:
        lattices, scales = self._lattices, self.located.scales
        lattices.log_size = scales.log_size if scales else None
        while self._first and not lattices.is_lost.any():
            rule = lattices.finer(has_successor=not self.rules)
            if rule is None or lattices.resolves(rule).all():
                lattices.seeds = []
                return rule
        return None


class _Products(Rules):
    method = Method("product cubature", "At most three continuous unknowns need integrating, and their mass is spread.")

    def __init__(self, located: Located, modes: Modes, points: float) -> None:
        """A rule may have so many `points`, or more if the modes are sharp."""
        super().__init__(located)
        self._products, size = Products(located.integrand, modes), located.integrand.size
        first, has_many = self._products.counts.prod(), modes.size > FEW_MODES
        wanted = np.clip(first * GROWTH ** (2 * size), points, MOST_PRODUCT_POINTS)
        self._budget = min(wanted, self._affordable(0))
        self.is_in_reach = first * GROWTH**size <= self._budget and (has_many or first < CHEAP_POINTS)

    def pilot(self) -> Points | None:
        return next(self._from_coarse_to_fine(1), None)

    def _next(self) -> Points | None:
        return self._products.finer() if self._products.counts.prod() <= self._budget else None


class Nested(Rules):
    method = Method(
        "nested adaptive quadrature", "At most two unknowns need integrating, and no one lattice resolves them."
    )
    follows_kinks = True

    @cached_property
    def _nested(self) -> NestedRules:
        return NestedRules(self.located.integrand, self.located.modes)

    def pilot(self) -> Points | None:
        return self._nested.rule(0)

    def _first_for(self, needed: int) -> int:
        """Questions may need new integrals, and those of the coarser rules cost far less."""
        self._nested.allowance = self._nested.budget / (2 if self.rules else 1)
        return 0

    def _next(self) -> Points | None:
        self._nested.log_size = self.located.scales.log_size if self.located.scales else None
        return self._nested.rule(len(self.rules))


def methods_for(located: Located) -> list[Rules]:
    """In the order of trial. A lattice about each of many modes would be slower than the product, and miss some."""
    integrand, modes = located.integrand, located.modes
    if not integrand.size:
        return []
    modes, methods = modes.only(modes.log_mass >= modes.log_mass.max() - MODE_DEPTH), list[Rules]()
    may_have_more = modes.size > FEW_MODES or is_periodic(
        [integrand.target.log_value], [x.name for x in integrand.continuous]
    )
    is_one_case = case_count(integrand.cases) == 1
    if may_have_more and is_one_case and integrand.is_bounded.any() and not integrand.is_rough:
        products = _Products(located, modes, PRODUCT_POINTS if modes.size > FEW_MODES else 2 * CHEAP_POINTS)
        methods += [products] if products.is_in_reach else []
    if not located.has_every_mode:
        return methods
    if not may_have_more and is_one_case and integrand.size > MOST_NESTED and integrand.is_bounded.all():
        # In a box, a lattice that needs many points is following a ridge to the sides.
        products = _Products(located, modes, MOST_POINTS)
        methods += [_Trapezoids(located, CHEAP_POINTS), products] if products.is_in_reach else []
    if not methods or modes.size <= FEW_MODES:
        methods.append(_Trapezoids(located))
    return [*methods, Nested(located)] if integrand.size <= MOST_NESTED else methods
