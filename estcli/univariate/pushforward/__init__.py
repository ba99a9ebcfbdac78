"""The distribution of g(Y) for one variable Y, under each of some densities, accurate however deep in a tail.

The range of Y is cut into pieces on which g is monotone. A level set of g is then a union of pieces and of parts of
them, whose masses are integrals by the adaptive rule of `panels`. The same rule, applied to a density times
exp(tilt g), gives points and masses that stand for the tilted distribution. `base` has all that, and `line` and
`lattice` find the pieces.
"""

from __future__ import annotations

from estcli.univariate.interpolant import Curves, Domain, Precision
from estcli.univariate.pushforward.base import Pushforward
from estcli.univariate.pushforward.lattice import OnLattice
from estcli.univariate.pushforward.line import OnLine


def push_forward(
    curves: Curves, domain: Domain, count: int, precision: Precision, rounding: Curves | None = None
) -> Pushforward:
    if domain.is_discrete:
        return OnLattice(curves, domain, count, precision)
    return OnLine(curves, domain, count, precision, rounding)
