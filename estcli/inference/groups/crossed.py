"""Latent values that fall into no small groups, such as crossed effects: importance sampling about their mode.

The draws are mode + root z, with the mode and curvature of Laplace's approximation at each value of the unknowns, and
the same standard normal z at all of them (Skaug and Fournier, 2006). The estimate is then a smooth formula of the
unknowns, with exact derivatives. Draws come in opposite pairs, which cancels the first effect of skewness.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from estcli.graph.arithmetic import exp, log, square
from estcli.graph.arrays import concatenate, flatten, part, sum_last, sum_to
from estcli.graph.derivatives import directional, gradient
from estcli.graph.expr import Array, Expr, Operation, Role, apply, constant, fresh_variable, reshape
from estcli.graph.matrices import cholesky, diagonal, inv, matmul
from estcli.graph.program import Program, evaluate
from estcli.graph.special.normal import LOG_ROOT_TAU
from estcli.graph.stacking import for_each_row
from estcli.graph.structure import substitute, variables
from estcli.inference.groups.coordinates import standardized
from estcli.inference.groups.elimination import in_sample
from estcli.inference.groups.integrals import Values
from estcli.inference.groups.terms import Entangled
from estcli.inference.montecarlo.draws import STANDARD_ERRORS
from estcli.inference.montecarlo.posterior import WORST_K
from estcli.inference.optimize.surface import Surface
from estcli.inference.target import Target, Variable
from estcli.inference.transforms import Layout
from estcli.method import Method
from estcli.numerics.diagnostics import pareto_k
from estcli.numerics.newton import climb

MOST_ENTRIES = 500  # their Hessian is dense
DRAW_WORK = 1e7  # plain operations in one estimate
LEAST_PAIRS, MOST_PAIRS = 500, 10_000
FOLDS = 20  # whose scatter shows the error of a slope

IMPORTANCE = Method(
    "importance sampling of the latent variables about their mode",
    "They fall into no small groups. The draws correct Laplace's approximation, and give it an error.",
)

_sampled = Operation("sampled", lambda value: value, lambda *_: (1,), role=Role.SAMPLED)


def by_sampling(target: Target, latent: Sequence[Variable]) -> Sampled | None:
    """None for discrete variables, or too many."""
    if any(x.distribution.support.is_discrete for x in latent) or sum(x.symbol.size for x in latent) > MOST_ENTRIES:
        return None
    try:
        return Sampled(target, latent)
    except Entangled:
        return None


class Sampled:
    """`rest` is the target over the other unknowns."""

    def __init__(self, target: Target, latent: Sequence[Variable]) -> None:
        self._standard = standard = standardized(target, latent)
        self.names = [x.name for x in latent]
        layout = Layout(list(standard.supports))
        self._u = u = fresh_variable((layout.size,))
        self._parts = {x.name: part(u, layout.slices[x.name].start, x.shape) for x in layout.symbols}
        # With the other variables in the same list, a derivative takes one pass over the draws, not one for each.
        others = Layout([x for name, x in variables(standard.log_value).items() if name not in layout.slices])
        both, given = fresh_variable((u.size + others.size,)), concatenate([constant([]), *others.symbols])
        whole = Layout([*layout.symbols, *others.symbols])
        h = substitute(
            standard.log_value, {x.name: part(both, whole.slices[x.name].start, x.shape) for x in whole.symbols}
        )
        own, direction = constant(np.eye(u.size, both.size)), fresh_variable(both.shape)
        slope = part(gradient(h, [both])[0], 0, u.shape)
        curvature = -for_each_row(directional(slope, [both], [direction]), direction, own)
        mode = _mode(u, *(substitute(x, {both.name: concatenate([u, given])}) for x in (h, slope, curvature)))
        centre = concatenate([mode, given])
        root, peak = cholesky(substitute(curvature, {both.name: centre})), substitute(h, {both.name: centre})
        laplace = peak - sum_last(log(diagonal(root))) + u.size * LOG_ROOT_TAU

        pairs = int(np.clip(DRAW_WORK / 2 / Program(h).work, LEAST_PAIRS, MOST_PAIRS)) // FOLDS * FOLDS
        z = np.random.default_rng(0).standard_normal((pairs, u.size))
        z = np.concatenate([z, -z])
        self._draws = mode + matmul(constant(z), inv(root))
        rows = centre + matmul(constant(z), matmul(inv(root), own))
        self._weights = exp(for_each_row(h, both, rows) - peak + np.square(z).sum(1) / 2)
        self.rest = standard.marginal(laplace + in_sample(_sampled(log(sum_last(self._weights) / len(z))), 0))

    def error(self, values: Values) -> np.ndarray:
        """Three standard errors of the log value, or inf where a few weights outweigh the rest."""
        if not values.keys() >= self._weights.names:
            return np.zeros(())
        weights = evaluate(self._weights, values)
        pairs = sum(np.split(weights / weights.mean(-1, keepdims=True), 2, -1)) / 2
        error = STANDARD_ERRORS * np.std(pairs, -1) / math.sqrt(weights.shape[-1] / 2)
        return np.where(np.apply_along_axis(pareto_k, -1, weights) < WORST_K, error, np.inf)

    def deviations(self) -> Expr:
        """Of the estimates from equal shares of the pairs, scaled so that their squares add to the error's."""
        by_fold = sum_to(reshape(self._weights, (self._weights.size // FOLDS, FOLDS)), (FOLDS,))
        return STANDARD_ERRORS * (FOLDS * by_fold / sum_last(by_fold) - 1) / math.sqrt(FOLDS * (FOLDS - 1))

    def moments(self, quantity: Expr) -> tuple[Expr, Expr]:
        """The mean and the variance of each entry, given the other unknowns."""
        values = for_each_row(flatten(substitute(self._standard.pull(quantity), self._parts)), self._u, self._draws)
        shares = self._weights / sum_last(self._weights)
        mean = matmul(shares, values)
        return reshape(mean, quantity.shape), reshape(matmul(shares, square(values - mean)), quantity.shape)


def _mode(u: Expr, h: Expr, slope: Expr, curvature: Expr) -> Expr:
    """The maximiser of h over u, by Newton's method from 0. The implicit function theorem gives its derivatives."""
    others = Layout([x for name, x in variables(h).items() if name != u.name])
    surface, seed = Surface(h, Layout([u]), others.symbols), fresh_variable(u.shape)

    def value(packed: Array) -> Array:
        given = packed.reshape(math.prod(packed.shape[:-1]), others.size)
        end = climb(surface, np.zeros((len(given), u.size)), given, tolerance=1e-12)
        return np.where(end.gain[:, None] < 1e-6, end.x, np.nan).reshape(*packed.shape[:-1], u.size)

    def pullback(node: Expr, cotangent: Expr, _: int) -> Expr:
        at = {x.name: part(node.args[0], others.slices[x.name].start, x.shape) for x in others.symbols} | {u.name: node}
        response = matmul(inv(substitute(curvature, at)), cotangent)
        return substitute(concatenate(gradient(slope, others.symbols, seed)), at | {seed.name: response})

    op = Operation("mode", value, pullback=pullback, cost=surface.cost * 100)
    return apply(op, (concatenate([constant([]), *others.symbols]),), u.shape)
