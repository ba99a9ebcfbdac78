"""Latent variables freed of their supports and non-centred.

Each then has about a standard prior whatever its parents are, and its integral stays smooth as its spread nears 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import column
from estcli.distributions.support import ZERO, Support
from estcli.graph.arithmetic import less, where
from estcli.graph.expr import Expr, Operation, constant, fresh_variable
from estcli.graph.matrices import matmul, transpose
from estcli.graph.structure import has_integral, rewrite, substitute
from estcli.graph.sums import total
from estcli.inference.groups.forms import in_logs
from estcli.inference.groups.terms import MOST_VALUES, Entangled
from estcli.inference.integrate.noncentring import NormalLikelihood, noncentre
from estcli.inference.target import Factor, Target, Variable, ancestors_first
from estcli.inference.transforms import unconstrain

MOST_SYMBOLS = 256  # of a constellation, whose sum is written out


class Standardized(NamedTuple):
    log_value: Expr  # of the factors that use the latent variables, in the coordinates
    values: dict[str, Expr]  # of the continuous ones and of symbols, in the coordinates
    supports: dict[Expr, Support | None]  # each coordinate, with its support if it is discrete
    rest: Target  # without those variables and factors

    def pull(self, x: Expr) -> Expr:
        return in_logs(substitute(x, self.values), [z.name for z, support in self.supports.items() if not support])

    def marginal(self, log_total: Expr) -> Target:
        return replace(self.rest, factors=(*self.rest.factors, Factor(log_total)))


def standardized(target: Target, latent: Sequence[Variable]) -> Standardized:
    """Raises Entangled if the law of an unknown that is to stay uses one of them."""
    names = {x.name for x in latent}
    factors = [f for f in target.factors if f.prior_of in names or not f.log_value.names.isdisjoint(names)]
    others = tuple(x for x in target.unknowns if x.name not in names)
    if any(not x.distribution.names.isdisjoint(names) for x in others):
        raise Entangled
    start = {name: at for name, at in target.start.items() if name not in names}
    rest = Target(others, tuple(f for f in target.factors if f not in factors), start)
    free = unconstrain(latent)
    free.values = {name: _in_one_piece(value) for name, value in free.values.items()}
    symbols = dict(zip(free.values, free.coordinates.symbols, strict=True))
    priors = {f.prior_of: f for f in factors if f.prior_of in symbols and f.distribution is not None}
    equally_likely = [x.name for x in latent if x.distribution.constellation() is not None]
    terms = {f: f.log_value for f in factors if f.prior_of not in equally_likely}
    moved, added = dict[str, Expr](), constant(0)

    def pulled(x: Expr) -> Expr:
        return substitute(free.pull(x), moved)

    for x in (x for x in ancestors_first(latent) if x.name in priors):
        law, z = x.distribution, symbols[x.name]
        form = law.location_scale() if law.support.is_endless else None
        if form is not None:
            location, scale, standard = form
            added += pulled(total(standard.log_density(z)) + total(law.if_legal(constant(0))))
            moved[z.name] = pulled(location + (matmul(z, transpose(scale)) if law.event_shape else scale * z))
            del terms[priors[x.name]]
            continue
        change = noncentre(z, law, NormalLikelihood(np.zeros(z.shape), np.zeros(z.shape)))
        if change is not None and not has_integral(change.old):
            added += pulled(change.log_jacobian)
            moved[z.name] = pulled(change.old)
    log_value = pulled(sum(terms.values(), constant(0))) + substitute(free.log_jacobian, moved) + added
    values = {name: substitute(value, moved) for name, value in free.values.items()}
    supports: dict[Expr, Support | None] = {}
    for x in latent:
        if x.name in symbols:
            supports[symbols[x.name]] = None
        elif (points := x.distribution.constellation()) is None:
            supports[x.symbol] = _pulled(x, pulled)
        else:
            numbers, values[x.name] = _numbered(x, points)
            supports[numbers] = Support(
                ZERO, constant(len(points) - 1), values=tuple(map(constant, range(len(points))))
            )
            log_value = substitute(log_value, {x.name: values[x.name]}) - numbers.size * np.log(len(points))
    return Standardized(in_logs(log_value, [z.name for z in symbols.values()]), values, supports, rest)


def _numbered(x: Variable, points: np.ndarray) -> tuple[Expr, Expr]:
    """The numbers of a constellation's symbols, and the symbols in terms of those."""
    if len(points) > MOST_SYMBOLS:
        raise Entangled
    numbers = fresh_variable(x.shape[: len(x.shape) - len(x.distribution.event_shape)])
    places = numbers if points.ndim == 1 else 2 * column(numbers) + np.arange(2)
    look_up = Operation("symbol", lambda at: points.take(np.asarray(at, int), mode="clip"), lambda *_: (None,))
    return numbers, look_up(places)


def _in_one_piece(value: Expr) -> Expr:
    """A value between two ends is measured from the nearer, by two equal formulas whose joint would pass for a kink."""
    return rewrite(
        [value], lambda x: x.args[2] if x.op is where and x.args[0].op is less and x.args[0].args[0].equals(0) else x
    )[0]


def _pulled(x: Variable, pulled: Callable[[Expr], Expr]) -> Support:
    """A discrete support, which must be a short list of values or a range of integers."""
    support = x.distribution.support
    step, origin = support.step, support.origin
    is_whole = step is not None and origin is not None and step.equals(1) and origin.equals(0)
    is_table = support.values is not None and support.listed(MOST_VALUES) is not None
    if x.distribution.event_shape or not (is_whole or is_table):
        raise Entangled
    return support._replace(low=pulled(support.low), high=pulled(support.high))
