"""The Laplace transform of a fading gain G, the factor on the squared distances between signals.

If the gain only turns and scales the signals, their regions keep their shapes, and every error rate follows from that
transform (Simon and Alouini, "Digital Communication over Fading Channels", 2000).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.gaussian import normal_blocks, polynomial_form
from estcli.distributions.real import Normal
from estcli.errors import NotConverged
from estcli.graph.arithmetic import sqrt, square
from estcli.graph.arrays import sum_to
from estcli.graph.budget import budget
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.graph.program import evaluate
from estcli.graph.structure import degree
from estcli.inference.target import Target, Variable, factor_of, prior_factor
from estcli.model.model import Model
from estcli.numerics import chebyshev

CLOSED_FORM_ERROR, WORST_ERROR = 1e-12, 1e-4  # relative, of the transform
# In log s. The transform has no zero within pi/2 of the real axis, so Chebyshev's series on such a panel falls as 3^-n.
PANEL = 2.0
LEAST, MARGIN = -24.0, 36.0  # in log s: a wedge's weight falls as 1/sqrt(s) beyond the signals' own distances
UNDERFLOW = -800.0
MOST_WORK = 3e9  # elementwise operations for the table: past them, the rates are sampled sooner


class Fading(NamedTuple):
    log_laplace: Callable[[np.ndarray], np.ndarray]  # s -> log E[exp(-s G)]
    error: float  # relative


def fading_of(gains: Sequence[Variable], amplitudes: Expr, reach: float) -> Fading | None:
    """For G = sum(amplitudes^2), a formula of the gains that is about 1. No two signals are further than `reach`."""
    model = Model((), tuple(gains), None)
    blocks = normal_blocks([model], as_one=True) if degree(amplitudes, amplitudes.names) <= 1 else None
    if blocks is None:
        try:
            with budget(MOST_WORK):
                return _tabulated(*_in_fewest_numbers(gains, amplitudes), reach)
        except NotConverged:
            return None
    a, b, _, offset = polynomial_form(sum_to(square(amplitudes), ()), model, blocks[0], 2)
    a, centres = a[a > 0], b[a > 0] ** 2 / (4 * a[a > 0])  # G = least + the sum of (sqrt(a) Z + sqrt(centre))^2
    least = offset - centres.sum() if centres.sum() < (1 - CLOSED_FORM_ERROR) * offset else 0.0
    _, first, kind, counts = np.unique(np.log(a).round(13), True, True, True)
    terms = list(zip(a[first], counts, np.bincount(kind, centres), strict=True))

    def log_laplace(s: np.ndarray) -> np.ndarray:
        found = -least * s
        for scale, count, centre in terms:
            found -= count / 2 * np.log1p(2 * scale * s) + (s * centre / (1 + 2 * scale * s) if centre else 0)
        return found

    return Fading(log_laplace, CLOSED_FORM_ERROR * (1 + a.size))


def _in_fewest_numbers(gains: Sequence[Variable], amplitudes: Expr) -> tuple[Sequence[Variable], Expr]:
    """One number in the place of a list, where its total or its greatest entry is all that matters."""
    from estcli.detection.laws.conditioning.reduction import reduced
    from estcli.detection.laws.conditioning.statistic import Statistic

    variables, gain = reduced(Statistic.of(gains, sum_to(square(amplitudes), ())))
    return (variables, sqrt(gain)) if sum(x.symbol.size for x in variables) == 1 else (gains, amplitudes)


def _tabulated(gains: Sequence[Variable], amplitudes: Expr, reach: float) -> Fading | None:
    """exp(-s G) is in proportion to the likelihood of seeing 0 for the amplitudes, in normal noise of variance 1/2s.

    So the transform is a marginal likelihood. It is smooth in log s, and is interpolated there.
    """
    from estcli.inference.gaussian.linear_model import linear_part
    from estcli.inference.marginalize import marginalize

    variance = fresh_variable()
    seen = Variable(fresh_variable(amplitudes.shape), Normal(mean=amplitudes, var=variance))
    factors = (*map(prior_factor, gains), factor_of(seen, constant(np.zeros(seen.shape))))
    target = Target(tuple(gains), factors, {})
    # Normal gains go in closed form, unless that would tie together the entries of a list that is left.
    if linear := linear_part(target, lambda names: not any(x.shape for x in gains if x.name not in names)):
        target = linear.marginal
    marginal = marginalize(target, [x.name for x in target.unknowns])
    starts = np.arange(LEAST, 2 * np.log(max(reach, 1)) + MARGIN, PANEL)
    log_s = starts[:, None] + PANEL * (1 + chebyshev.NODES) / 2
    at = {variance.name: np.exp(-log_s.ravel()) / 2}
    logs = evaluate(marginal.target.log_value, at).reshape(log_s.shape) + amplitudes.size / 2 * (np.log(np.pi) - log_s)
    count = int(np.cumprod(~(logs[:, 0] < UNDERFLOW)).sum())  # of the panels that matter
    rows, errors = chebyshev.interpolate(logs[:count]), np.broadcast_to(marginal.error(at), log_s.size)
    error = 4 * errors[: rows.size].max() + np.abs(rows[:, -2:]).sum(1).max() + abs(logs[0, 0]) + np.exp(-MARGIN / 2)
    if not error < WORST_ERROR:
        return None

    def log_laplace(s: np.ndarray) -> np.ndarray:
        place = np.clip((np.log(s.ravel()) - LEAST) / PANEL, 0, count)
        panel = np.minimum(place.astype(int), count - 1)
        return chebyshev.evaluate(rows[panel], 2 * (place - panel)[:, None] - 1).reshape(s.shape)

    return Fading(log_laplace, error)
