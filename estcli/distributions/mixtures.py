"""Laws that choose one of several parts: at random, or by the value of a discrete variable."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from estcli.distributions.base import Condition, Distribution, Gaussian, column, of_rows, row
from estcli.distributions.entries import aligned
from estcli.distributions.parameters import NONNEGATIVE
from estcli.distributions.support import MINUS_INFINITY, ROUNDING, Event, Support, union
from estcli.distributions.tables import NORMALIZE, check_shares, pick, side_by_side
from estcli.errors import Invalid
from estcli.graph.arithmetic import absolute, chain, maximum, square, strict_guard, where
from estcli.graph.arrays import filled
from estcli.graph.expr import Array, Expr, Shape, common_shape, constant, reshape
from estcli.graph.program import evaluate
from estcli.graph.special.logs import log_mix


class Choice(Distribution):
    """Each draw comes from one part, with these weights."""

    def __init__(self, weights: Sequence[Expr], parts: Sequence[Distribution]) -> None:
        if len({(part.support.is_discrete, part.event_shape) for part in parts}) > 1:
            raise Invalid("The parts must be all continuous or all discrete, and give values of one shape.")
        if any(part.support.atoms for part in parts):
            raise Invalid("A part can't be clipped. Name the whole under `latent`, and clip that.")
        if len({part.is_complex for part in parts}) > 1:
            raise Invalid("The parts must be all real or all complex.")
        self.weights, self.parts = tuple(weights), tuple(parts)
        self.event_shape, self.is_complex = parts[0].event_shape, parts[0].is_complex

    @property
    def shape(self) -> Shape:
        return common_shape(*(w.shape + self.event_shape for w in self.weights), *(part.shape for part in self.parts))

    @property
    def support(self) -> Support:
        return union([part.support for part in self.parts])

    @abstractmethod
    def blend(self, logs: Sequence[Expr]) -> Expr:
        """log(sum of weight * exp(log))."""

    def log_density(self, y: Expr) -> Expr:
        if all(_is_on_integers(part.support) for part in self.parts):
            return self.blend([part.log_density(y) for part in self.parts])
        return self.blend([part.log_mass(y) for part in self.parts])

    def log_probability(self, event: Event) -> Expr:
        return self.blend([part.log_probability(event) for part in self.parts])

    def _average(self, of_part: Callable[[Distribution], Expr], rank: int) -> Expr:
        terms = [
            (reshape(w, w.shape + (1,) * rank), of_part(part)) for w, part in zip(self.weights, self.parts, strict=True)
        ]
        return filled(sum((chain(w, x) for w, x in terms), constant(0)), () if rank > 1 else self.shape)

    def mean(self) -> Expr:
        return self._average(lambda part: part.mean(), len(self.event_shape))

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        draws = shape[: len(shape) - len(self.event_shape)]
        (shares,) = aligned([side_by_side(self.weights)], values, (*draws, 1))
        is_legal = (shares >= 0).all(-1) & (shares.sum(-1) > 0)
        chosen = np.where(is_legal, pick(rng, shares, (count, *draws)), -1)
        chosen = chosen.reshape(chosen.shape + (1,) * len(self.event_shape))
        drawn = np.full((count, *shape), np.nan)
        for i, part in enumerate(self.parts):
            if len(rows := np.flatnonzero((chosen == i).reshape(count, -1).any(1))):
                of_part = part.draw(rng, of_rows(part, values, rows), len(rows), shape)
                drawn[rows] = np.where(chosen[rows] == i, of_part, drawn[rows])
        return drawn


def _is_on_integers(support: Support) -> bool:
    if support.step is None or support.origin is None:
        return all(x.is_constant and not (x.value % 1).any() for x in support.values or ())
    return support.step.equals(1) and support.origin.is_constant and not (support.origin.value % 1).any()


class Mixture(Choice):
    def conditions(self) -> list[Condition]:
        return super().conditions() + [condition for w in self.weights for condition in NONNEGATIVE.conditions(w)]

    def check(self, values: Mapping[str, Array]) -> None:
        check_shares(side_by_side(self.weights), values, "The weights", NORMALIZE)
        super().check(values)

    def blend(self, logs: Sequence[Expr]) -> Expr:
        return self.if_legal(log_mix(self.weights, logs))

    def log_allowed(self, y: Expr) -> Expr:
        logs = [strict_guard(part.log_allowed(y), w) for w, part in zip(self.weights, self.parts, strict=True)]
        return self.if_legal(functools.reduce(maximum, logs))

    def variance(self) -> Expr:
        """The mean of the parts' variances, plus the variance of their means."""
        centre = self.mean()

        def about_centre(part: Distribution) -> Expr:
            gap = part.mean() - centre
            return part.variance() + (column(gap) * row(gap) if self.event_shape else square(gap))

        return self._average(about_centre, 2 * len(self.event_shape))


class Cases(Choice):
    """The weights are 1 for the part whose key the selector equals, and 0 for the rest."""

    def _select(self, options: Sequence[Expr], otherwise: Expr, rank: int = 0) -> Expr:
        for is_chosen, option in zip(self.weights[::-1], options[::-1], strict=True):
            otherwise = where(reshape(is_chosen, is_chosen.shape + (1,) * rank), option, otherwise)
        return otherwise

    def _among(self, options: Sequence[Expr]) -> Expr:
        """The chosen option, where some option is sure to be chosen."""
        if all(x.is_constant and not x.shape and x.equals(options[0].value) for x in options):
            return options[0]
        return self._select(options, options[-1], len(self.event_shape))

    @property
    def support(self) -> Support:
        supports = [part.support for part in self.parts]
        hull = union(supports)
        if hull.is_discrete:
            return hull
        return hull._replace(low=self._among([x.low for x in supports]), high=self._among([x.high for x in supports]))

    def conditions(self) -> list[Condition]:
        return [
            Condition(where(reshape(w, w.shape + (1,) * condition.rank), condition.margin, 1), *condition[1:])
            for w, part in zip(self.weights, self.parts, strict=True)
            for condition in part.conditions()
        ]

    def check(self, values: Mapping[str, Array]) -> None:
        """Each part, at the values that choose it, if there are any."""
        for w, part in zip(self.weights, self.parts, strict=True):
            chosen = evaluate(w, values)
            rows = np.flatnonzero(chosen.reshape(len(chosen), -1).any(1)) if w.names else np.zeros(0)
            part.check(of_rows(part, values, rows) if len(rows) else values)

    def blend(self, logs: Sequence[Expr]) -> Expr:
        return self._select(logs, MINUS_INFINITY)

    def log_allowed(self, y: Expr) -> Expr:
        return self.blend([part.log_allowed(y) for part in self.parts])

    def variance(self) -> Expr:
        return self._average(lambda part: part.variance(), 2 * len(self.event_shape))

    def gaussian(self) -> Gaussian | None:
        forms = [part.gaussian() for part in self.parts]
        sds = [form.sd for form in forms if form is not None and form.sd is not None]
        if len(sds) < len(forms):
            return None
        return Gaussian(self._among([form.mean for form in forms if form is not None]), sd=self._among(sds))


def cases(selector: Expr, keys: Sequence[Expr], parts: Sequence[Distribution]) -> Distribution:
    return Cases([absolute(selector - key) <= ROUNDING * absolute(key) for key in keys], parts)
