"""The law of a statistic as a mixture over one number, given which the test has an exact method of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

from estcli.detection.laws.base import Chance, Detector, Law, Split
from estcli.detection.laws.conditioning.pivot import MOST_COMPLEMENTED, pivoted
from estcli.detection.laws.conditioning.reduction import reduced
from estcli.detection.laws.conditioning.statistic import (
    CONDITIONED,
    Solve,
    Statistic,
    numbers_in,
    parameters_of,
    with_nodes,
)
from estcli.detection.laws.transformed import core_of
from estcli.errors import NotConverged
from estcli.graph.expr import Expr, reshape
from estcli.graph.structure import is_same, replaced, substitute
from estcli.inference.expect.probabilities import CostlyAverage
from estcli.inference.target import Variable, ancestors_first
from estcli.method import Method
from estcli.model.model import Model

TOLERANCE = 2e-7  # of the polynomials through the nodes
MOST_NODES = 600  # each a test of its own
WORST = 1e-3  # a relative error past which sampling does as well
MIXTURE = "Given one number, the test has an exact method, and its rates are averaged over that number."


def mixture_detector(
    models: Sequence[Model], statistic: Expr | None, hidden: Sequence[Variable], solve: Solve
) -> Detector | None:
    """`hidden` are variables that the models share, with their ancestors. The rest must use one number of them."""
    names = {x.name for x in hidden}
    rest = [[x for x in model.variables if x.name not in names] for model in models]
    roots = [parameter for xs in rest for x in xs for parameter in parameters_of(x.distribution)]
    roots = [x for x in (*roots, statistic) if x is not None and not x.names.isdisjoint(names)]
    found = _one_number(roots, hidden)
    if found is None:
        return None
    variables, new = found
    x, formulas = variables[-1], replaced(roots, new)
    average, formula = CostlyAverage(variables, formulas), None if statistic is None else replaced([statistic], new)[0]
    rest = [[with_nodes(y, new) for y in ys] for ys in rest]

    @cache
    def given(value: float) -> Detector | None:
        if given.cache_info().currsize == MOST_NODES:
            raise NotConverged("The conditional error rates vary too roughly to be averaged.")
        fixed = [_with_variables(model, ys).given({x.name: value}) for model, ys in zip(models, rest, strict=True)]
        return solve(fixed, None if formula is None else substitute(formula, {x.name: value}))

    typical = given(average.typical)
    if typical is None:
        return None
    # Each atom that crosses the threshold as the number moves is a jump in what is averaged.
    may_move = average.listed is None and (formula is None or x.name in formula.names)
    is_few = sum(y.symbol.size for y in rest[0]) == 1 and not rest[0][0].distribution.support.is_discrete
    if may_move and not is_few and typical.null.atom_near(typical.null.centre, -math.inf, math.inf) is not None:
        return None
    laws = [MixtureLaw(average, given, h, law) for h, law in enumerate(typical.laws[: len(models)])]
    return Detector(Method(CONDITIONED, MIXTURE, *typical.method.reasons), laws)


def _with_variables(model: Model, variables: Sequence[Variable]) -> Model:
    observed = {y.name for y in model.observed}
    unknowns = tuple(x for x in variables if x.name not in observed)
    seen = model.observation and {x.name: model.observation[x.name] for x in variables if x.name in observed}
    return Model(unknowns, tuple(x for x in variables if x.name in observed), seen)


def _one_number(roots: list[Expr], hidden: Sequence[Variable]) -> tuple[Sequence[Variable], dict[Expr, Expr]] | None:
    """Variables whose last stands for all that the roots use of the hidden ones, and the nodes that it replaces."""
    used = [x for x in hidden if any(x.name in root.names for root in roots)]
    if len(used) == 1 and not used[0].shape:
        return ancestors_first(hidden, of=[used[0].name]), {}
    cores = [core_of(node) for node in numbers_in(roots, {x.name for x in used}, math.inf) or []]
    if not cores or not all(is_same(core, cores[0]) for core in cores):
        return None
    own = pivoted(reduced(Statistic.of(hidden, reshape(cores[0], ()))))
    return own and (own.variables, {core: reshape(own.formula, core.shape) for core in cores})


class MixtureLaw(Law):
    def __init__(
        self, average: CostlyAverage, given: Callable[[float], Detector | None], hypothesis: int, typical: Law
    ) -> None:
        self.average, self.given, self.hypothesis = average, given, hypothesis
        self.centre, self.spread, self.resolution = typical.centre, typical.spread, typical.resolution
        self._split = cache(self._split_at)

    def _law(self, value: float) -> Law:
        detector = self.given(value)
        if detector is None:
            raise NotConverged("The test has no exact method at some values of what it is conditioned on.")
        return detector.laws[self.hypothesis]

    def split(self, t: float) -> Split:
        return self._split(t, 0.0)

    def rough_split(self, t: float, tolerance: float) -> Split:
        return self._split(t, tolerance)

    def _split_at(self, t: float, tolerance: float) -> Split:
        is_end = math.isinf(t) and self.average.listed is None
        if is_end and self._law(self.average.typical).split(t).at.log == -math.inf:
            return Split.at_infinity(t)
        split_at = cache(lambda value: self._law(value).rough_split(t, tolerance))
        side = 1 if t >= self.centre else -1
        at, tail, is_atom = self._tail(split_at, side, tolerance)
        if tail.plus(at).value <= MOST_COMPLEMENTED:
            return Split.of_tail(at, tail, side, is_atom)
        at, other, _ = self._tail(split_at, -side, tolerance)
        below, above = (other, tail)[::side]
        return Split(below, at, above, is_atom)

    def _tail(self, split_at: Callable[[float], Split], side: int, tolerance: float) -> tuple[Chance, Chance, bool]:
        """The chances at t and beyond it, from the rule that resolves their sum."""

        def parts(value: float) -> tuple[Chance, Chance]:
            split = split_at(value)
            return split.at, split.above if side > 0 else split.below

        def log_both(value: float) -> float:
            return Chance.plus(*parts(value)).log

        values, log_terms, log_error = self.average(log_both, max(tolerance, TOLERANCE))
        at, beyond = Chance(), Chance(log_error=log_error)
        for value, log_term in zip(values.tolist(), log_terms.tolist(), strict=True):
            if log_term > -math.inf:
                own_at, own_beyond = (part.times_exp(log_term - log_both(value)) for part in parts(value))
                at, beyond = at.plus(own_at), beyond.plus(own_beyond)
        if beyond.plus(at).relative_error > WORST + 3 * tolerance:
            raise NotConverged("The conditional error rates could not be averaged accurately.")
        is_atom = at.log > -math.inf and any(split_at(value).is_atom for value in values.tolist())
        return at.widened(log_error + at.log - beyond.plus(at).log) if is_atom else at, beyond, is_atom

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        atoms = (self._law(value).atom_near(t, low, high) for value in self.average.listed or [self.average.typical])
        return min((atom for atom in atoms if atom is not None), key=lambda atom: abs(atom - t), default=None)
