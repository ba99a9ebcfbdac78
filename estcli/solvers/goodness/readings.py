"""Each reading's own law: given the readings before it, where they are tied. That is Rosenblatt's (1952) transform."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import cast

import numpy as np

from estcli.distributions.base import Distribution, Gaussian
from estcli.distributions.counts import Binomial
from estcli.distributions.real import Normal
from estcli.distributions.stepwise import Stepwise
from estcli.distributions.support import INFINITY, MINUS_INFINITY, ONE, Event
from estcli.errors import Inapplicable
from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.arithmetic import exp, log, maximum, minimum, sqrt, square
from estcli.graph.arrays import broadcast, concatenate, cumsum_last
from estcli.graph.derivatives import derivative
from estcli.graph.expr import Array, Expr, Role, fresh_variable, reshape, walk
from estcli.graph.matrices import cholesky, diagonal
from estcli.graph.program import Program
from estcli.graph.structure import degree, replaced, substitute
from estcli.inference.gaussian.recognize import whitened
from estcli.inference.target import Variable, ancestors_first
from estcli.model.model import Observed

OfReading = Callable[[Distribution, Expr], Expr]  # a scalar law and its value -> something of each reading


def of_each_reading(y: Variable, function: OfReading, law: Distribution | None = None) -> Expr:
    """In the variable's shape, with its symbol for the data."""
    law = law or y.distribution
    if law.is_sequence:
        pieces = [
            piece.lifted(of_each_reading(Variable(piece.value, piece.law), function))
            for piece in cast(Stepwise, law).pieces()
        ]
        return reshape(concatenate(pieces), y.shape)
    return broadcast(function(_given_earlier(y, law) if law.event_shape else law, y.symbol), y.shape)


def _given_earlier(y: Variable, law: Distribution) -> Distribution:
    """The law of each entry of a vector."""
    if (normal := law.gaussian()) is not None:
        if normal.cov is None:
            return Normal(mean=normal.mean, sd=cast(Expr, normal.sd))
        sd = diagonal(cholesky(normal.cov))
        return Normal(mean=y.symbol - sd * whitened(y.symbol - normal.mean, normal, None), sd=sd)
    if (trials := law.trials()) is not None:
        n, p = reshape(trials[0], (*trials[0].shape, 1)), trials[1]
        left = maximum(1 - cumsum_last(p) + p, p)
        return Binomial(n=n - cumsum_last(y.symbol) + y.symbol, p=minimum(p / left, 1))
    raise Inapplicable(f"The entries of `{y.name}` are tied together, and have no distribution function of their own.")


class Tails:
    """Where readings lie in their laws. Any `latent` variables are integrated out of each reading's law on its own."""

    def __init__(self, y: Variable, latent: Sequence[Variable] = ()) -> None:
        events: list[Callable[[Expr], Event]] = [
            lambda x: Event(MINUS_INFINITY, x, without_high=ONE),
            lambda x: Event(x, INFINITY),
            lambda x: Event(MINUS_INFINITY, x),
            lambda x: Event(x, INFINITY, without_low=ONE),
        ]
        law, left = _without_normal_effects(y, latent)

        def log_chance(event: Callable[[Expr], Event]) -> Expr:
            return _averaged(of_each_reading(y, lambda own, x: own.log_probability(event(x)), law), y, left)

        below, from_here, up_to_here, above = map(log_chance, events)
        self.y, self._program = y, Program(below - from_here, up_to_here - above, over=[y.symbol])

    def log_odds(self, values: Mapping[str, Array], low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of P(Y < low) and P(Y <= high), which hold both tails' digits. They differ for a count too."""
        first, last = self._program({**values, self.y.name: np.where(np.isfinite(low), low, high)})
        if high is not low:
            last = self._program({**values, self.y.name: np.where(np.isfinite(high), high, low)})[1]
        return np.where(low == -np.inf, -np.inf, first), np.where(high == np.inf, np.inf, last)


def _without_normal_effects(y: Variable, latent: Sequence[Variable]) -> tuple[Distribution, list[Variable]]:
    """A reading's law with what adds to its mean as normal noise taken into its variance, and the variables left."""
    law, left = y.distribution, list[Variable]()
    for u in reversed(ancestors_first(latent, of=law.names)):
        normal, effect = None if law.is_sequence else law.gaussian(), u.distribution.gaussian()
        if left or not (
            normal and effect and normal.sd is not None and effect.sd is not None and _only_adds(u, normal)
        ):
            left.append(u)
        else:
            shift = fresh_variable()
            mean = substitute(normal.mean, {u.name: broadcast(effect.mean + effect.sd * shift, u.shape)})
            spread = sqrt(square(normal.sd) + square(substitute(derivative(mean, shift), {shift.name: 0})))
            law = Normal(mean=substitute(mean, {shift.name: 0}), sd=spread)
    return law, left


def _only_adds(u: Variable, normal: Gaussian) -> bool:
    is_in_spread = normal.sd is None or u.name in normal.sd.names
    return not is_in_spread and degree(normal.mean, [u.name]) <= 1 and _is_one_each(normal.mean, u)


def _is_one_each(f: Expr, u: Variable) -> bool:
    return entries_used(f, u.symbol) is not None


def _averaged(log_chance: Expr, y: Variable, latent: Sequence[Variable]) -> Expr:
    """Over each latent variable in turn. A reading that uses one entry of a list of like draws may as well use any."""
    for u in latent:
        law = u.distribution
        if law.shape or not law.is_proper or not _is_one_each(log_chance, u):
            raise Inapplicable(f"No reading of `{y.name}` has a law of its own that is free of the latent `{u.name}`.")
        log_chance = log(law.expectation(partial(_with_every_entry, exp(log_chance), u.symbol)))
    return log_chance


def _with_every_entry(f: Expr, x: Expr, value: Expr) -> Expr:
    picks = [node for node in walk([f]) if node.role is Role.GATHER and node.args[0] is x]
    (f,) = replaced([f], {node: broadcast(value, node.shape) for node in picks})
    return substitute(f, {x.name: broadcast(value, x.shape)})


def reading_weights(y: Variable, seen: Observed) -> np.ndarray:
    """How often each entry was seen."""
    weights = getattr(y.distribution, "is_seen", None) if y.distribution.is_sequence else seen.counts
    weights = np.ones(()) if weights is None else 1.0 * weights
    return np.broadcast_to(weights.reshape(weights.shape + (1,) * (len(y.shape) - weights.ndim)), y.shape)
