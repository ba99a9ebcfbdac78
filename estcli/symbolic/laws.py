"""A distribution's density and moments as formulas.

A family is asked for its own `log_inside` and `moments`, with variables for its arguments, so that none of its
constants is folded into a double. Only the ways of combining laws are stated again here, without their safeguards
against rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import sympy as sp

from estcli.distributions.base import Distribution
from estcli.distributions.custom import Custom
from estcli.distributions.family import Family
from estcli.distributions.mixtures import Cases, Choice
from estcli.distributions.shifts import Shifted
from estcli.distributions.tables import Exact, Table
from estcli.distributions.truncation import Truncated
from estcli.graph.arrays import rearrange
from estcli.graph.expr import Expr, variable
from estcli.symbolic.functions import (
    ZERO,
    Formula,
    IfZero,
    NoFormula,
    Where,
    absolute,
    chosen,
    is_undefined,
    symbols_of,
)
from estcli.symbolic.integrals import integral
from estcli.symbolic.piecewise import Piece, resolved
from estcli.symbolic.polynomials import cancelled
from estcli.symbolic.products import exponential, merged
from estcli.symbolic.regions import Region
from estcli.symbolic.simplify import Simplifier
from estcli.symbolic.translation import Translator

# A parameter for the draw in hand: read(expression, rank of one draw's parameter, values of further variables).
Reader = Callable[[Expr, int, dict[str, Formula]], Formula]


def _exp_with_terms_cancelled(exponent: Formula) -> Formula:
    """A family may add and take away the same term, for accuracy: probabilities that total 1, for instance."""
    short = cancelled(exponent)
    return sp.exp(short if symbols_of(short) < symbols_of(exponent) else exponent)


class Law:
    """The law of one draw `y`: a formula, or for a vector family an array of them. The region is its parents'."""

    def __init__(self, distribution: Distribution, y: Formula, reader: Reader, region: Region) -> None:
        self.distribution, self.y, self.reader, self.region = distribution, y, reader, region

    def read(self, x: Expr) -> Formula:
        return self.reader(x, 0, {})

    def _inner(self, distribution: Distribution, y: Formula | None = None) -> Law:
        return Law(distribution, self.y if y is None else y, self.reader, self.region)

    def _generic(self) -> tuple[Family, Translator, Expr]:
        """The family with variables for its arguments, what those stand for, and a variable for its value."""
        family = self.distribution
        assert isinstance(family, Family)
        ranks = {
            name: spelling.domain.rank for x in family.parameters.values() for name, spelling in x.spellings.items()
        }
        arguments, meanings = {}, {"#value": self.y}
        for name, x in family.arguments.items():
            if x.is_constant and not x.shape and x.value in (0, np.inf, -np.inf):  # these may make it improper
                arguments[name] = x
            else:
                meanings[name] = self.reader(x, ranks[name] or len(family.event_shape), {})
                arguments[name] = variable(name, np.shape(meanings[name]))
        trials = family.trials()
        if trials is not None:  # the counts total n
            meanings["#value"] = np.append(self.y[:-1], self.read(trials[0]) - self.y[:-1].sum())
        return type(family)(**arguments), Translator(meanings), variable("#value", family.event_shape)

    def margins(self) -> tuple[Formula, ...]:
        """Those of its support, and of legal parameters."""
        law, y = self.distribution, self.y
        if isinstance(law, Family):
            family, translator, value = self._generic()
            ends = value - family.support.low, family.support.high - value
            found = [margin for x in (*ends, *family.margins()) for margin in translator.array(x).flat]
        elif isinstance(law, Shifted):
            return self._inner(law.base, (y - self.read(law.offset)) / self.read(law.scale)).margins()
        elif isinstance(law, Table | Exact):
            return ()
        else:
            inner = self._inner(law.base).margins() if isinstance(law, Truncated) else ()
            ends = (law.low, law.high) if isinstance(law, Truncated) else law.support[:2]
            found = [*inner, y - self.read(ends[0]), self.read(ends[1]) - y]
        finite = [resolved(margin, self.region) for margin in found if not margin.has(sp.oo, -sp.oo)]
        return tuple(margin for margin in dict.fromkeys(finite) if not self.region.holds(margin))

    def values(self) -> list[Formula] | None:
        """Those of a table. They may use other variables."""
        values = self.distribution.support.values
        return None if values is None else [self.read(x) for x in values]

    def density(self) -> Piece:
        margins = self.margins()
        inside = self.region.where(*margins)
        value = resolved(self._density(inside), inside)
        return Piece(merged(value, inside, factors_sums=False), margins)

    def _density(self, inside: Region) -> Formula:
        law, y = self.distribution, self.y
        if isinstance(law, Family):
            family, translator, value = self._generic()
            density = exponential(resolved(translator.number(family.log_inside(value)), inside), inside)
            return density.replace(sp.exp, _exp_with_terms_cancelled)
        if isinstance(law, Shifted):
            scale = self.read(law.scale)
            base = self._inner(law.base, (y - self.read(law.offset)) / scale)._density(inside)
            return base if law.support.is_discrete else base / absolute(scale)
        if isinstance(law, Custom):
            factor, exponent = (self.reader(x, 0, {law.symbol.name: y}) for x in (law.factor, law.exponent))
            value = factor * exponential(resolved(exponent, inside), inside)
            return self._normalized(value, inside) if law.is_normalized and law.is_proper else value
        if isinstance(law, Truncated):
            value = self._inner(law.base)._density(inside)
            return self._normalized(value, inside) if law.is_proper else value
        if isinstance(law, Exact):
            return IfZero(y - self.read(law.value), 1, 0)
        if isinstance(law, Table):
            return sp.Add(*(IfZero(y - value, chance, 0) for value, chance in self._rows(law)))
        if isinstance(law, Choice):
            parts = [self._inner(part).density().everywhere for part in law.parts]
            return self._blended(law, parts)
        raise NoFormula("one of its distributions has no formula")

    def _rows(self, law: Table) -> list[tuple[Formula, Formula]]:
        def entries(x: Expr) -> list[Formula]:
            return [self.read(rearrange(x, partial(np.take, indices=i, axis=-1))) for i in range(x.shape[-1])]

        return list(zip(entries(law.values), entries(law.probabilities), strict=True))

    def _blended(self, law: Choice, options: list[Formula]) -> Formula:
        weights = [self.read(weight) for weight in law.weights]
        if not isinstance(law, Cases):
            return sp.Add(*(weight * option for weight, option in zip(weights, options, strict=True)))
        value = ZERO
        for weight, option in zip(weights[::-1], options[::-1], strict=True):
            value = chosen(weight, option, value)
        return value

    def _normalized(self, value: Formula, inside: Region) -> Formula:
        support = tuple(margin for margin in inside.margins if margin not in self.region.margins)
        return value / Simplifier(self.region)(integral(Piece(value, support), [self.y], self.region))

    def moments(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The list of means and the covariance matrix, if they are known without an integral."""
        found = self._moments()
        if found is None:
            return None
        mean, covariance = (
            np.frompyfunc(self._finite, 1, 1)(np.array(moment, dtype=object, ndmin=1)) for moment in found
        )
        return mean, covariance.reshape(mean.size, mean.size)

    def _finite(self, moment: Formula) -> Formula:
        moment = resolved(moment, self.region)
        for choice in moment.atoms(Where):
            options = [option for option in choice.args[1:] if not (is_undefined(option) or option.has(sp.oo))]
            moment = moment.xreplace({choice: options[0]}) if len(options) == 1 else moment
        if is_undefined(moment) or moment.has(sp.oo, -sp.oo):
            raise NoFormula("a moment that it needs is infinite")
        return moment

    def _moments(self) -> tuple[Formula, Formula] | None:
        law = self.distribution
        if isinstance(law, Family):
            family, translator, _ = self._generic()
            known = family.moments() if family.is_proper else None
            return None if known is None else (translator.array(known[0])[()], translator.array(known[1])[()])
        if isinstance(law, Shifted) and not law.event_shape:
            known, scale = self._inner(law.base)._moments(), self.read(law.scale)
            return None if known is None else (self.read(law.offset) + scale * known[0], scale**2 * known[1])
        if isinstance(law, Exact):
            return self.read(law.value), ZERO
        if isinstance(law, Table):
            first, second = (sp.Add(*(chance * value**k for value, chance in self._rows(law))) for k in (1, 2))
            return first, second - first**2
        if isinstance(law, Choice) and not law.event_shape:
            parts = [
                part_moments
                for part_moments in (self._inner(part)._moments() for part in law.parts)
                if part_moments is not None
            ]
            if len(parts) == len(law.parts):
                first = self._blended(law, [mean for mean, _ in parts])
                return first, self._blended(law, [mean**2 + variance for mean, variance in parts]) - first**2
        return None
