"""Linear and quadratic forms of jointly normal values, as sums over independent ones.

The values are written in independent normal ones of equal variance, which stay so under any rotation. If the forms'
matrices commute, one rotation makes them all diagonal, and `totals` takes it from there. That is Cochran's theorem
(1934), by which a sample's mean and variance are independent, and so are the outputs of orthogonal filters.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from estcli.detection.laws.conditioning.statistic import Statistic, numbers_in
from estcli.detection.laws.conditioning.totals import ALIKE, FAR, MOST_TOTALS, Diagonal, in_totals
from estcli.distributions.base import Gaussian
from estcli.distributions.real import Normal
from estcli.distributions.support import ONE
from estcli.graph.arrays import broadcast, concatenate, flatten, part
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Expr, constant, fresh_variable, reshape
from estcli.graph.matrices import matmul
from estcli.graph.program import Program
from estcli.graph.structure import is_same, substitute
from estcli.graph.sums import total
from estcli.inference.gaussian.law import MOST_CORRELATED
from estcli.inference.gaussian.least_squares import Span
from estcli.inference.gaussian.recognize import coloured, whitened
from estcli.inference.target import Variable


def with_rotation(statistic: Statistic, y: Variable) -> Statistic | None:
    for group in _groups(statistic, y) if y.distribution.gaussian() else ():
        found, size = _in_white(statistic, group), sum(x.symbol.size for x in group)
        if found and (projected := _projected(*found)):
            return projected
        # Lists that are paired entry by entry, as two receivers' samples are, need only one small rotation.
        is_paired = len(group) > 1 and all(x.shape == y.shape for x in group)
        for count in (len(group), size) if is_paired else (size,):
            if rotated := found and count <= MOST_CORRELATED and _rotated(*found, count):
                return rotated
    return None


def _groups(statistic: Statistic, y: Variable) -> Iterator[list[Variable]]:
    """y with all the other normal variables, then with those that aren't parents of any, then alone."""
    normal = [x for x in statistic.variables if x.distribution.gaussian()]
    last = [x for x in normal if not any(child in normal for child in statistic.children(x))]
    for group in dict.fromkeys(map(tuple, (normal, last, [y]))):
        if y in group and sum(x.symbol.size for x in group) > 1:
            yield list(group)


def _in_white(statistic: Statistic, group: Sequence[Variable]) -> tuple[Statistic, Variable] | None:
    """With the group written in one list of independent normal values. Their spreads are known, or all the same."""
    laws = [law for x in group if (law := x.distribution.gaussian())]
    spreads = [spread for law in laws for spread in (law.sd, law.cov) if spread is not None]
    names, sd = {x.name for x in group}, ONE
    if any(spread.names for spread in spreads):
        if not all(law.sd is not None and law.sd.size == 1 and is_same(law.sd, spreads[0]) for law in laws):
            return None
        sd, laws = reshape(spreads[0], ()), [Gaussian(law.mean) for law in laws]
    white, start = fresh_variable((sum(x.symbol.size for x in group),)), 0
    values: dict[str, Expr] = {}
    means = []
    for x, law in zip(group, laws, strict=True):
        mean, is_inner = broadcast(law.mean, x.shape), not names.isdisjoint(law.mean.names)
        values[x.name] = coloured(part(white, start, x.shape), law)
        values[x.name] += substitute(mean, values) if is_inner else 0
        means.append(constant(np.zeros(x.shape)) if is_inner else whitened(mean, law))
        start += x.symbol.size
    variable = Variable(white, Normal(mean=concatenate(means), sd=sd))
    return (statistic.with_symbols(values, [variable]), variable) if names.isdisjoint(sd.names) else None


def _projected(statistic: Statistic, white: Variable) -> Statistic | None:
    """If the list is used only through fewer linear forms than it has entries, its part in their span stands for it."""
    nodes, law = numbers_in(statistic.uses([white.name]), [white.name], 1), white.distribution.gaussian()
    if not nodes or law is None or law.sd is None or len(nodes) > MOST_TOTALS or len(nodes) >= white.symbol.size:
        return None
    origin = {white.name: np.zeros(white.shape)}
    slopes = np.array(Program(*(gradient(node, [white.symbol])[0] for node in nodes))(origin))
    basis = Span(slopes).basis
    if not len(basis):
        return None
    mean = matmul(constant(basis), broadcast(law.mean, white.shape))
    short = Variable(fresh_variable((len(basis),)), Normal(mean=mean, sd=law.sd))
    rows = zip(nodes, Program(*nodes)(origin), _cleaned(slopes @ basis.T), strict=True)
    return statistic.with_nodes(
        {node: float(np.ravel(offset)[0]) + total(row * short.symbol) for node, offset, row in rows}, [short]
    )


def _rotated(statistic: Statistic, white: Variable, count: int) -> Statistic | None:
    """With the list as `count` rows, each of whose columns is turned by the same matrix."""
    nodes, size = numbers_in(statistic.uses([white.name]), [white.name], 2), white.symbol.size
    law, shape = white.distribution.gaussian(), (count, size // count)
    if not nodes or law is None or law.sd is None or len(nodes) * count * size > 2 * MOST_CORRELATED**2:
        return None
    program = Program(*(gradient(node, [white.symbol])[0] for node in nodes), over=[white.symbol])
    line = np.cos(np.arange(size) ** 2.0)
    probes = np.vstack([np.zeros(size), line, np.eye(count).repeat(shape[1], 1)])
    slopes = np.array(program({white.name: FAR * probes})).reshape(len(nodes), -1, *shape)  # [form, probe, row, column]
    b, curvatures = slopes[:, 0], (slopes[:, 1:] - slopes[:, :1]) / (2 * FAR)
    matrices = curvatures[:, 1:, :, 0]
    if not _are_close(curvatures[:, 0], matrices @ line.reshape(shape)):
        return None
    axes = _common_axes([m if m.any() else rows @ rows.T for m, rows in zip(matrices, b, strict=True)])
    images = matrices @ axes
    a = np.einsum("ij,kij->kj", axes, images)
    if not _are_close(images, axes * a[:, None]):
        return None
    mean = flatten(matmul(constant(axes.T), reshape(broadcast(law.mean, (size,)), shape)))
    rotated, values = Variable(fresh_variable((size,)), Normal(mean=mean, sd=law.sd)), Program(*nodes)

    def at(centre: np.ndarray) -> Sequence[np.ndarray]:
        return values({white.name: np.ravel(axes @ centre.reshape(shape))})

    forms = Diagonal(nodes, _cleaned(a).repeat(shape[1], 1), _cleaned((axes.T @ b).reshape(-1, size)), at)
    return in_totals(statistic, rotated, forms)


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    """Of a matrix for each form."""
    return bool((np.abs(first - second).max((1, 2)) <= ALIKE * np.abs(first).max((1, 2))).all())


def _common_axes(matrices: Sequence[np.ndarray]) -> np.ndarray:
    """If they commute, the eigenvectors of a combination with unrelated weights are those of each."""
    weights = np.log(np.arange(len(matrices)) + np.pi)
    mixed = sum(weight * m / (np.linalg.norm(m) or 1) for weight, m in zip(weights, matrices, strict=True))
    return np.asarray(np.linalg.eigh(mixed)[1])


def _cleaned(rows: np.ndarray) -> np.ndarray:
    return np.where(np.abs(rows) > ALIKE * np.abs(rows).max(1, keepdims=True), rows, 0)
