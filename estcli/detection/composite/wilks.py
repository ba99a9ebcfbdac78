"""The large-sample law of a generalised ratio, and whether it holds.

By Wilks's theorem (1938), 2 log L tends to chi-squared on as many degrees of freedom as H1 adds. That needs H0's law to
be H1's at a single, inner point, and supports that don't move. With one unknown on its boundary there, the limit is the
even mixture of that law and the one with a degree less (Self and Liang, 1987). It is neither where an unknown of H1
means nothing under H0, as with the frequency of an absent tone or the mean of an absent component (Davies, 1977).
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from estcli.detection.composite.linear import NestedLaw
from estcli.detection.composite.scores import Score
from estcli.detection.laws.base import Chance, Law, Split
from estcli.detection.observed import draw_shape
from estcli.errors import NoAnswer, NotConverged
from estcli.graph.arithmetic import square
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Expr, Operand, constant
from estcli.graph.structure import substitute
from estcli.graph.sums import total
from estcli.inference.montecarlo.draws import draw_variables
from estcli.inference.optimize import maximize
from estcli.inference.target import Factor, Target, Variable, ancestors_first
from estcli.model.model import Model

MANY_GROUPS = 50  # with fewer, a test of an effect between groups at 5% by the chi-squared law has a size above 5.5%
SAME_LAW = 1e-8  # a sum of squared differences of log densities that could move log L by no more than about 1e-4


def degrees_of_freedom(scores: Sequence[Score]) -> int | None:
    """None where Wilks's theorem has nothing to say: the alternative is no larger, or frees a discrete unknown."""
    discrete = [{x.name for x in score.model.unknowns if x.distribution.support.is_discrete} for score in scores]
    df = scores[1].dimension - scores[0].dimension
    return df if scores[0].is_maximised and df > 0 and discrete[0] == discrete[1] else None


def has_few_groups(model: Model) -> bool:
    """The sample that must be large is that of the latent effects, however many readings each has."""
    return any(x.distribution.is_proper and 1 < math.prod(draw_shape(x)) < MANY_GROUPS for x in model.latent)


def is_doubtful(law: Law | None, model: Model) -> bool:
    """Whether simulation is worth any cost. A chain's variance at 0 has a limit of its own."""
    is_chain = any(x.distribution.is_sequence for x in model.latent)
    return law is None or (is_chain and isinstance(law, _BoundaryLaw))


class _BoundaryLaw(Law):
    """Half of the time the fit stays on the boundary, and gains a degree of freedom less."""

    def __init__(self, df: int) -> None:
        self.inside, self.outside = NestedLaw(df), NestedLaw(df - 1) if df > 1 else None
        self.centre, self.spread = self.inside.centre, self.inside.spread

    def split(self, t: float) -> Split:
        inside = self.inside.split(t)
        outside = (
            self.outside.split(t) if self.outside else Split(Chance.of(t > 0), Chance.of(t == 0), Chance.of(t < 0))
        )
        below, at, above = (a.plus(b).times(0.5) for a, b in zip(inside[:3], outside[:3], strict=True))
        return Split(below, at, above, at.value > 0)

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        return 0.0 if self.outside is None and low < 0 < high else None


def limiting_law(null: Model, alternative: Model, df: int, nuisance: Collection[str] = ()) -> Law | None:
    """That of log L under the `null`, which has nothing free. None if it is of neither kind.

    The `nuisance` unknowns are those that H0 fitted too. One of them on its boundary is held there under both.
    """
    free = {x.name for x in alternative.unknowns}
    if any(end.names & free for y in alternative.latent + alternative.observed for end in y.distribution.support[:2]):
        return None
    allowed = [Factor(total(x.distribution.log_allowed(x.symbol)), prior_of=x.name) for x in alternative.unknowns]
    try:
        found = maximize(
            Target(alternative.unknowns, (*allowed, Factor(-_misfit(null, alternative))), alternative.start)
        )
    except (NoAnswer, NotConverged):
        return None
    if len(found.points) > 1 or found.plateau or not found.log_value > -SAME_LAW:
        return None
    if not found.on_boundary:
        return NestedLaw(df)
    if found.covariance_root is None:
        return _BoundaryLaw(df)
    is_tested = np.concatenate([np.full(x.symbol.size, x.name not in nuisance) for x in alternative.unknowns])
    held = (np.isnan(found.covariance_root).any(1) & is_tested).sum()
    return NestedLaw(df) if held == 0 else _BoundaryLaw(df) if held == 1 else None


def _terms_of_laws(*variables: Variable) -> list[Expr]:
    """The log density of each draw. A sequence is one draw, which would pin down too little, so its steps count."""
    laws = [x.distribution for x in variables]
    if not all(law.is_sequence for law in laws):
        return [broadcast(x.distribution.log_density(x.symbol), draw_shape(x)) for x in variables]
    from estcli.distributions.stepwise import step_terms

    return step_terms(laws)


def _misfit(null: Model, alternative: Model) -> Expr:
    """A sum of squares that is 0 at H0's place in H1: the differences of the log densities of some draws.

    A latent variable that only H1 has must there be a constant, so its variance counts.
    """
    drawn = draw_variables(null.variables, np.random.default_rng(0), 1) if null.latent or not null.observation else {}
    values: dict[str, Operand] = {name: rows[0] for name, rows in drawn.items()}
    values |= {name: seen.values for name, seen in (null.observation or {}).items() if not null.latent}
    own, misfit = {x.name: x for x in null.variables}, constant(0)
    for x in ancestors_first(alternative.latent + alternative.observed):
        if x.name in own:
            first, second = _terms_of_laws(own[x.name], x)
            misfit += total(square(substitute(second - first, values)))
        else:
            values[x.name] = substitute(broadcast(x.distribution.mean(), x.shape), values)
            misfit += total(substitute(x.distribution.variance(), values))
    return misfit
