"""Which tails a plain sample fails to reach, and the polynomials that would lift them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.graph.arithmetic import log1p, sqrt, square
from estcli.graph.expr import Expr
from estcli.graph.structure import entry
from estcli.inference.integrate.events import event_margin, is_normal_given_rest
from estcli.inference.integrate.locate import Located
from estcli.inference.integrate.points import Points
from estcli.inference.montecarlo.draws import Draws

BULK = 4.0  # in sd. A coordinate within it has no part in a tail
FAR_SHARE = 0.25  # of the plain mass. The plain draws seldom reach a neck's end, and so understate what it gets
LONG_KURTOSIS = 9.0  # of the draws, past which the tail index is looked up: an exponential law's
NECK_KURTOSIS = 45.0  # past which a variance from the default 10^4 effective draws is uncertain by a fifth


class Lifts:
    """Draws that show a long tail also have it followed further, and the moments of `located` judged again."""

    def __init__(self, located: Located, quantities: Sequence[Expr]) -> None:
        self._located, self._quantities = located, quantities
        self.has_power_tail = False  # among those that are lifted
        self._last: tuple[Points, list[Expr]] | None = None

    def of(self, points: Points, draws: Draws) -> list[Expr]:
        """About |z|^order, for each standardised entry z with no fourth moment, or whose variance few draws carry.

        An unknown of the second kind may have a long thin neck, which plain draws follow only part of the way.
        """
        if self._last is None or self._last[0] is not points:
            self._last = points, self._found(points, bool(draws.chains))
        return self._last[1]

    def _found(self, points: Points, of_chains: bool) -> list[Expr]:
        tails, scales, lifts = self._located.tails, self._located.scales, []
        if tails is None or scales is None:
            return []
        kurtoses = {quantity: _kurtosis(points, quantity) for quantity in scales.listed}
        if any(kurtosis.max() > LONG_KURTOSIS for kurtosis in kurtoses.values()):
            tails.follow_ridges()
            scales = self._located.judged(points, self._quantities)
        for quantity, kurtosis in kurtoses.items():
            places = scales.places[quantity]
            orders = scales.orders[places]
            may_be_heavy = (orders == 1) | ((orders == 2) & (kurtosis > LONG_KURTOSIS))
            if scales.lacks_a_mean or points.uses_linear(quantity) or not may_be_heavy.any():
                continue
            has_neck = (kurtosis > NECK_KURTOSIS) & any(quantity is x.symbol for x in points.integrand.continuous)
            squares = points.spread(quantity).squares
            is_power = tails.indices(quantity) < np.inf
            for i in np.flatnonzero(may_be_heavy & (has_neck | is_power)).tolist():
                scale = BULK * (points.weights @ squares[:, i] ** 0.25) ** 2  # which no one extreme draw sways
                self.has_power_tail |= bool(is_power[i])
                z = (entry(quantity, i) - scales.centre[places][i]) / scale
                if orders[i] < 2:
                    lifts.append(sqrt(1 + square(z)))
                else:
                    lifts.append(_with_a_way_there(z, points) if of_chains and not is_power[i] else square(z))
        return lifts


def _with_a_way_there(z: Expr, points: Points) -> Expr:
    """z^2 alone may move nearly all the mass to a second peak at a neck's end, which chains seldom reach or leave.

    So it is scaled down, and a squared logarithm raises the way between by as much mass as there was.
    """
    far, between = (x / float(points.weights @ points.evaluate(x)[:, 0]) for x in (square(z), square(log1p(square(z)))))
    return FAR_SHARE * far + between


def _kurtosis(points: Points, quantity: Expr) -> np.ndarray:
    """Of each entry's draws. It is 0 where they show nothing of a tail: for an event, or with no closed form."""
    linear = points.linear
    if event_margin(quantity) is not None or (linear and not is_normal_given_rest(quantity, linear.names)):
        return np.zeros(quantity.size)
    squares = points.spread(quantity).squares
    return np.nan_to_num(points.weights @ squares**2 / (points.weights @ squares) ** 2)
