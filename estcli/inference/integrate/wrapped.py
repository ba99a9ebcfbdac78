"""A posterior whose phase `centring` measures from the middle of remote times, told in the unknowns as written.

In the written phase it is a thin spiral, which crosses the phase's range once for each turn. In the centred one it is a
single bump. The written phase is then a sawtooth with as many teeth, which no rule can follow, so its mean is sampled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from estcli.distributions.catalogue import make_family
from estcli.errors import NotConverged
from estcli.graph.arithmetic import remainder
from estcli.graph.expr import Array, Expr, constant
from estcli.graph.program import evaluate
from estcli.graph.structure import substitute
from estcli.inference.centring import Centred, centre
from estcli.inference.integrate.locate import Search
from estcli.inference.integrate.measure import Approximation, Expectation, Measure
from estcli.inference.target import Target, Variable
from estcli.method import Method, joined
from estcli.options import Options

FEW_TURNS = 1.0  # in one sd of the winding. The rules follow so short a spiral as it is written, to every digit
WHOLE_TURN = 0.01  # how far from one turn a range such as 0 to 6.28 may be

CENTRED = Method("centred phase", "A phase was measured from the middle of its times, which lie far from 0.")

Integrate = Callable[[Target, Sequence[Expr]], Measure]


def unwound(target: Target, quantities: Sequence[Expr], integrate: Integrate, draw: Options | None) -> Measure | None:
    """None unless the posterior winds often around angles that range over one turn. `draw` allows sampling."""
    centred = centre(target, 1 - WHOLE_TURN)
    values = centred.transform.values
    at_zero = {name: np.zeros(values[name].shape) for name in centred.angles}
    windings = [substitute(values[name], at_zero) / angle.period for name, angle in centred.angles.items()]
    windings = [x for x in windings if x.names]
    if not windings or np.abs(_turns(centred) - 1).max() > WHOLE_TURN:
        return None
    measure = Unwound(centred, [*(x.symbol for x in target.unknowns), *quantities], windings, integrate, draw)
    return measure if any((measure.plain.expect(x).sd > FEW_TURNS).any() for x in windings) else None


def _turns(centred: Centred) -> np.ndarray:
    """In the written range of each entry of each angle."""
    return np.concatenate([np.ravel(angle.high - angle.low) / angle.period for angle in centred.angles.values()])


class Unwound(Measure):
    """Each angle is integrated over exactly one turn. The share by which its range differs counts in the errors."""

    def __init__(
        self, centred: Centred, asked: Sequence[Expr], windings: list[Expr], integrate: Integrate, draw: Options | None
    ) -> None:
        written, unknowns = dict(centred.transform.values), {x.name: x for x in centred.target.unknowns}
        for name, (period, low, _) in centred.angles.items():
            written[name] = low + remainder(written[name] - low, period)
            one_turn = make_family("uniform", [constant(low), constant(low + period)], {})
            unknowns[name] = replace(unknowns[name], distribution=one_turn)
        self._target, self._draw = replace(centred.target, unknowns=tuple(unknowns.values())), draw
        self._pulled = {x: substitute(x, written) for x in asked}
        self._turned = set(centred.angles).union(*(names for names, _ in centred.rotations))
        self._log_turns = float(np.log(_turns(centred)).sum())
        self._gap = float(np.abs(_turns(centred) - 1).sum())
        smooth = [pulled for x, pulled in self._pulled.items() if x.names.isdisjoint(self._turned)]
        self.plain = integrate(self._target, [*smooth, *windings])
        self.method, self.is_sampled = joined(", ", [self.plain.method, CENTRED]), self.plain.is_sampled
        self.notes = list(self.plain.notes)

    @cached_property
    def _sample(self) -> Measure:
        from estcli.inference.integrate.sampled import sample

        if self._draw is None:
            raise NotConverged("A phase winds around its range too often for cubature.")
        note = "A phase turns many times within the posterior, since its times lie far from 0, so it was sampled."
        self.notes = [*self.notes, note]
        return sample(Search(self._target), None, list(self._pulled.values()), self._draw)

    def _measure_of(self, *quantities: Expr) -> Measure:
        return self.plain if all(x.names.isdisjoint(self._turned) for x in quantities) else self._sample

    def log_total(self) -> Approximation:
        value, error = self.plain.log_total()
        return Approximation(value + self._log_turns, error + self._gap)

    def expect(self, quantity: Expr) -> Expectation:
        found = self._measure_of(quantity).expect(self._pulled[quantity])
        return found._replace(error=found.error + self._gap * np.nan_to_num(found.sd, posinf=0))

    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        return self._measure_of(quantity).quantiles(self._pulled[quantity], probabilities)

    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        return self._measure_of(*quantities).covariance([self._pulled[x] for x in quantities])

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        return self.plain.probabilities(unknown)

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        centred = self.plain.draw(rng, count)
        return {x.name: evaluate(pulled, centred) for x, pulled in self._pulled.items() if x.name}
