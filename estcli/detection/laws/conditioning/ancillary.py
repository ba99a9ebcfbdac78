"""The law of log L where some observed variables, such as a fading gain that the receiver knows, are ancillary.

Their law is the same under every hypothesis, so they cancel from the ratio, and given them the test is an easier one.
Between known signals in the same normal noise, log L is then normal(-+d^2/2, var=d^2), where d is the signals' distance
in units of the noise (Van Trees, "Detection, Estimation, and Modulation Theory", 1968, section 2.6).
"""

from __future__ import annotations

from collections.abc import Sequence

from estcli.detection.laws.conditioning.statistic import Statistic, is_same_law, scalar_with
from estcli.detection.observed import versions
from estcli.distributions.real import Normal
from estcli.graph.analysis.breakpoints import JUMPS, breakpoints
from estcli.graph.arithmetic import maximum, minimum, square
from estcli.graph.arrays import broadcast
from estcli.graph.expr import constant, walk
from estcli.graph.sums import total
from estcli.inference.gaussian.recognize import whitened
from estcli.inference.target import Variable, ancestors_first
from estcli.model.model import Model


def ancillaries(models: Sequence[Model]) -> list[Variable]:
    """The observed variables that have, with all their ancestors, the same law under every hypothesis."""
    shared: dict[str, Variable] = {}
    columns = {ys[0].name: ys for ys in versions(models)}
    for y in ancestors_first(models[0].observed):
        if y.distribution.names <= shared.keys() and all(
            is_same_law(y.distribution, other.distribution) for other in columns[y.name]
        ):
            shared[y.name] = y
    return list(shared.values())


def normal_ratios(models: Sequence[Model], given: Sequence[Variable]) -> list[Statistic] | None:
    """log L under each of two hypotheses, if it is normal given the ancillaries, and has no atom at a distance of 0."""
    names, squared_distance = {x.name for x in given}, constant(0)
    for y, other in (ys for ys in versions(models) if ys[0].name not in names):
        first, second = y.distribution.gaussian(), other.distribution.gaussian()
        if first is None or second is None or not y.distribution.names | other.distribution.names <= names:
            return None
        if not is_same_law(first[1:], second[1:]) or y.distribution.support.is_discrete:
            return None
        squared_distance += total(square(whitened(broadcast(second.mean - first.mean, y.shape), first)))
    used = ancestors_first(given, of=squared_distance.names)
    if any(x.distribution.support.is_discrete for x in used) or breakpoints([squared_distance], names, JUMPS):
        return None
    if any(node.op in (maximum, minimum) for node in walk([squared_distance])):
        return None
    ratios = [scalar_with(Normal(mean=sign * squared_distance / 2, var=squared_distance)) for sign in (-1, 1)]
    return [Statistic.of([*used, ratio], ratio.symbol) for ratio in ratios]
