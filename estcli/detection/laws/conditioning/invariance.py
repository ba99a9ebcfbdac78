"""A variable on which the statistic's law doesn't depend, though the data's does.

That is the noise level of a detector with a constant false-alarm rate, which only scales values of which the statistic
takes ratios. It is also the phase of a signal whose energy is measured, which leaves no trace in that energy's law.
Both are read from the formulas' form, since draws would miss a dependence that shows only in a tail.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from estcli.detection.laws.conditioning.statistic import Statistic, parameters_of
from estcli.detection.laws.order_statistics import Selected
from estcli.distributions.base import Distribution
from estcli.graph.arithmetic import absolute, cos, divide, maximum, minimum, multiply, sin, sqrt, square
from estcli.graph.arrays import is_sorting, rank_of
from estcli.graph.expr import Expr, Role, constant, fresh_variable, walk
from estcli.graph.program import Program
from estcli.graph.structure import degree, is_same, replaced
from estcli.inference.target import Variable, support_box

PROBES = 8
SAME = 1e-12  # relative: the rounding of a sum of many terms


def without_nuisance(statistic: Statistic, x: Variable) -> Statistic | None:
    if x.shape or x.name in statistic.formula.names or not x.distribution.is_proper:
        return None
    return _without_scale(statistic, x) or _without_phase(statistic, x)


def _without_scale(statistic: Statistic, x: Variable) -> Statistic | None:
    """If each child is in proportion to a power of one positive function of x, and the powers cancel in the formula."""
    children = statistic.children(x)
    forms = [form for y in children if not statistic.children(y) and (form := _scale_and_shape(y.distribution))]
    if len(forms) < len(children):
        return None
    levels = _parts(statistic.uses([x.name]), lambda node: x.name in node.names, _is_homogeneous)
    if not levels or any(level.shape or level.names != {x.name} or not is_same(level, levels[0]) for level in levels):
        return None
    if (
        x.distribution.names
        or x.distribution.support.is_discrete
        or not Program(levels[0]).bounds(*support_box([x]))[0][0] >= 0
    ):
        return None
    level, powers = fresh_variable(), {}
    for y, form in zip(children, forms, strict=True):
        scale, *shape = replaced(form, dict.fromkeys(levels, level))
        if any(x.name in z.names for z in (scale, *shape)) or any(_power(z, {level.name: 1}) != 0 for z in shape):
            return None
        powers[y.name] = _power(scale, {level.name: 1})
    if _power(statistic.formula, powers) != 0:
        return None
    return statistic.with_nodes(dict.fromkeys(levels, constant(1)), [])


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
        return None if normal.sd is None else [normal.sd, _over(normal.mean, normal.sd)]
    if form := energy or amplitude:
        return [form.noise if energy else sqrt(form.noise), form.df, _over(form.signal, form.noise)]
    standard = None if law.event_shape or law.support.is_discrete else law.location_scale()
    return standard and [standard[1], _over(*standard[:2]), *parameters_of(standard[2])]


def _over(x: Expr, scale: Expr) -> Expr:
    return x if x.equals(0) else x / scale


def _is_homogeneous(node: Expr) -> bool:
    """Whether scaling the node's arguments by powers of a positive number can scale it by such a power."""
    if node.op is None:
        return False
    is_ranking = rank_of(node) is not None or is_sorting(node) or node.op in (maximum, minimum, absolute)
    return is_ranking or node.op.is_linear or node.role is Role.MATMUL or node.op in (multiply, divide, square, sqrt)


def _power(formula: Expr, powers: Mapping[str, float]) -> float:
    """Its degree of homogeneity, where these variables have those powers. NaN if its form shows none."""
    found: dict[Expr, float] = {}
    for node in walk([formula]):
        own = [found[arg] for arg in node.args]
        if node.op is None or not any(own):
            found[node] = powers.get(node.name, 0.0)
        elif not _is_homogeneous(node):
            found[node] = math.nan
        elif node.op is multiply or node.role is Role.MATMUL:
            found[node] = own[0] + own[1]
        elif node.op is divide:
            found[node] = own[0] - own[1]
        elif node.op in (square, sqrt):
            found[node] = own[0] * (2 if node.op is square else 0.5)
        else:
            own = [found[arg] for arg in node.args if not arg.equals(0)]
            found[node] = own[0] if all(power == own[0] for power in own) else math.nan
    return found[formula]


def _without_phase(statistic: Statistic, x: Variable) -> Statistic | None:
    """If the parameters are quadratics in sines and cosines of x, of one frequency, whose terms in x cancel.

    Such a polynomial is the same at every phase if it is at a few, whatever values its other parts take.
    """
    roots = statistic.uses([x.name])
    parts = _parts(roots, lambda node: bool(node.names), lambda node: x.name in node.names and _is_homogeneous(node))
    waves, others = ([node for node in parts if (x.name in node.names) == is_wave] for is_wave in (True, False))
    stand_ins = {node: fresh_variable(node.shape) for node in waves}
    names = [z.name for z in stand_ins.values()]
    if not waves or any(
        node.op not in (sin, cos) or node.names != {x.name} or degree(node.args[0], [x.name]) != 1 for node in waves
    ):
        return None
    if any(degree(root, names) > 2 for root in replaced(roots, stand_ins)):
        return None
    angles = Program(*(node.args[0] for node in waves), over=[x.symbol])({x.name: np.array([0.0, 1.0])})
    slopes = np.abs(np.concatenate([np.ravel(angle[1] - angle[0]) for angle in angles]))
    if not slopes[0] or not np.allclose(slopes, slopes[0], 1e-9, 0):
        return None
    rng, free, values = np.random.default_rng(0), dict[Expr, Expr](), {}
    for node in others:
        twin = next((z for other, z in free.items() if is_same(node, other)), None)
        free[node] = fresh_variable(node.shape) if twin is None else twin
        values[free[node].name] = rng.uniform(0.5, 0.9, node.shape)
    values[x.name] = rng.uniform(0, 2 * np.pi, PROBES) / slopes[0]
    for found in Program(*replaced(roots, free), over=[x.symbol])(values):
        if not (np.abs(found - found[0]) <= SAME * np.abs(found[0])).all():
            return None
    return statistic.with_symbols({x.name: constant(0)}, [])


def _parts(roots: Sequence[Expr], is_wanted: Callable[[Expr], bool], is_open: Callable[[Expr], bool]) -> list[Expr]:
    """The outermost wanted nodes that aren't open, below nodes that are."""
    reached, found = set(roots), []
    for node in reversed(walk(roots)):
        if node in reached and is_wanted(node):
            if node.op is not None and is_open(node):
                reached.update(node.args)
            else:
                found.append(node)
    return found
