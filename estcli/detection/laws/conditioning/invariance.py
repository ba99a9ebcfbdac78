"""A variable on which the statistic's law doesn't depend, though the data's does.

That is the noise level of a detector with a constant false-alarm rate, which only scales values of which the statistic
takes ratios. It is also the phase of a signal whose energy is measured, which leaves no trace in that energy's law.
"""

from __future__ import annotations

import numpy as np

from estcli.detection.laws.conditioning.statistic import Statistic, parameters_of
from estcli.detection.laws.order_statistics import Selected
from estcli.distributions.base import Distribution
from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints
from estcli.graph.arithmetic import sqrt
from estcli.graph.expr import Expr, constant
from estcli.graph.program import Program
from estcli.inference.montecarlo.draws import Values, draw_variables
from estcli.inference.target import Variable

PROBES, MOST_NUMBERS = 16, 1_000_000
SAME = 1e-12  # relative: the rounding of a sum of many terms
LOG_STRETCH = 40.0  # takes the values beyond any floor or ceiling that the statistic may have


def without_scale(statistic: Statistic, x: Variable) -> Statistic | None:
    """With x fixed, if it only scales its children, in a way that leaves the statistic as it was.

    The laws' parameters are smooth in x, so what holds at random values of it holds at all.
    """
    children = statistic.children(x)
    if x.shape or not children or x.name in statistic.formula.names or x.distribution.support.is_discrete:
        return None
    forms = [form for y in children if not statistic.children(y) and (form := _scale_and_shape(y.distribution))]
    if len(forms) < len(children) or PROBES * sum(y.symbol.size for y in statistic.variables) > MOST_NUMBERS:
        return None
    if not all(y.distribution.is_proper for y in statistic.variables):
        return None
    rng, own = np.random.default_rng(0), {y.name for y in statistic.variables}
    symbols = {name: z for y in statistic.variables for name, z in y.distribution.symbols().items() if name not in own}
    drawn = {name: rng.uniform(0.5, 0.9, z.shape) for name, z in symbols.items()}
    drawn = draw_variables(statistic.variables, rng, PROBES, drawn)
    moved = drawn | {x.name: np.roll(drawn[x.name], 1)}
    log_factors = {}
    for y, form in zip(children, forms, strict=True):
        program = Program(*form, over=[x.symbol])
        (scale, *shape), (new_scale, *new_shape) = program(drawn), program(moved)
        ratios = np.log(new_scale / scale).reshape(PROBES, -1)
        if not all(map(_are_same, shape, new_shape)) or not (np.ptp(ratios, axis=1) <= SAME).all():
            return None
        log_factors[y] = np.where(np.abs(ratios[:, 0]) > SAME, ratios[:, 0], 0)
    parameters = [z for y in children for z in parameters_of(y.distribution)]
    if not _is_invariant(statistic.formula, drawn, log_factors) or breakpoints(parameters, [x.name], PIECEWISE):
        return None
    return statistic.with_symbols({x.name: constant(np.median(drawn[x.name]))}, [])


def _scale_and_shape(law: Distribution) -> list[Expr] | None:
    """Its scale, and then all that the law of a value over that scale depends on."""
    if isinstance(law, Selected):
        forms = [_scale_and_shape(inner) for inner in law.inner_laws()]
        first, parts = forms[0], [form for form in forms if form]
        if first is None or len(parts) < len(forms):
            return None
        return [first[0], *(x for scale, *shape in parts for x in (scale / first[0], *shape))]
    normal, energy, amplitude = law.gaussian(), law.energy(), law.energy_of_square()
    if normal:
        return None if normal.sd is None else [normal.sd, normal.mean / normal.sd]
    if form := energy or amplitude:
        return [form.noise if energy else sqrt(form.noise), form.df, form.signal / form.noise]
    standard = None if law.event_shape or law.support.is_discrete else law.location_scale()
    return standard and [standard[1], standard[0] / standard[1], *parameters_of(standard[2])]


def _is_invariant(formula: Expr, drawn: Values, log_factors: dict[Variable, np.ndarray]) -> bool:
    """Under the children's factors, and under great powers of them."""
    greatest = np.abs(list(log_factors.values())).max(0)
    if not greatest.any():
        return True
    program = Program(formula)
    (values,) = program(drawn)
    for power in (1, *(side * LOG_STRETCH / np.where(greatest, greatest, 1) for side in (-1, 1))):
        scaled = {y.name: (drawn[y.name].T * np.exp(power * logs)).T for y, logs in log_factors.items()}
        if not _are_same(values, program({**drawn, **scaled})[0], LOG_STRETCH**2 * SAME):
            return False
    return True


def _are_same(first: np.ndarray, second: np.ndarray, tolerance: float = SAME) -> bool:
    return bool(np.isfinite(first).all() and (np.abs(first - second) <= tolerance * np.abs(first)).all())
