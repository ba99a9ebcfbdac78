"""Laws of complex values. Each is stated as a spec writes it, and `in_pairs` gives the real law that engines work on.

A circular complex normal value with variance v has independent real and imaginary parts of variance v / 2 each
(Goodman, 1963). The parts of a value lie along a new last axis. Those of a vector family are interleaved along its
own, so that one draw is still a list.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from estcli.distributions.base import Condition, Distribution, column
from estcli.distributions.bounded import Flat
from estcli.distributions.family import Family
from estcli.distributions.mixtures import Cases, Choice, Mixture
from estcli.distributions.parameters import POSITIVE, Domain, Spelling, parameter
from estcli.distributions.real import Normal
from estcli.distributions.support import LINE, Support
from estcli.distributions.tables import Exact
from estcli.distributions.vectors import MultivariateNormal, check_covariance
from estcli.errors import Invalid
from estcli.graph import pairs
from estcli.graph.arithmetic import square
from estcli.graph.arrays import broadcast, filled, sum_last
from estcli.graph.expr import Array, Expr, Operand, Shape, common_shape, describe_shape, reshape
from estcli.graph.pairs import promoted

COMPLEX = Domain("a finite number, real or complex", may_be_complex=True)


class ComplexFamily(Family):
    """Its shapes count complex values."""

    support_text, support, is_complex = "any complex y", LINE, True

    def log_inside(self, y: Expr) -> Expr:
        raise Invalid(f"`{self.name}` is complex, and a real distribution is needed here.")

    @abstractmethod
    def placed(self, offset: Expr, scale: Expr) -> Distribution:
        """The law of offset + scale * Z, for real or complex ones."""

    @abstractmethod
    def in_pairs(self) -> Distribution: ...


class ComplexNormal(ComplexFamily):
    """Circular complex noise: `var` is the mean of abs(y - mean)^2, shared equally by the two parts."""

    name, density_text = "complex_normal", "exp(-abs(y - mean)^2/var) / (pi*var), with var = sd^2"
    loc: Expr = parameter(mean=COMPLEX)
    power: Expr = parameter(var=POSITIVE, sd=Spelling(POSITIVE, square, needs_name=True))

    def placed(self, offset: Expr, scale: Expr) -> Distribution:
        mean = pairs.plus(offset, pairs.times(scale, self.loc))
        if scale.equals(0):
            return ComplexExact(mean)
        if scale.equals(1):
            return ComplexNormal(**self.arguments | {"mean": mean})
        return ComplexNormal(mean=mean, var=pairs.squared_modulus(scale) * self.power)

    def in_pairs(self) -> Distribution:
        sd = self.arguments.get("sd")
        spread = {"var": column(self.power) / 2} if sd is None else {"sd": column(sd) / np.sqrt(2)}
        return Normal(mean=promoted(self.loc).pairs, **spread)


class MultivariateComplexNormal(ComplexFamily):
    """Correlated circular complex values. `cov` is Hermitian: the mean of outer(y - mean, conj(y - mean))."""

    name, support_text = "multivariate_complex_normal", "any complex list y"
    density_text = "exp(-conj(y - mean) @ inv(cov) @ (y - mean)) / det(pi*cov)"
    loc: Expr = parameter(mean=COMPLEX)
    cov: Expr = parameter(cov=COMPLEX._replace(rank=2))

    def __init__(self, **arguments: Operand) -> None:
        super().__init__(**arguments)
        self.event_shape = self.cov.shape[-1:]

    @property
    def shape(self) -> Shape:
        return common_shape(self.loc.shape, self.event_shape)

    def check_arguments(self) -> None:
        if len(self.cov.shape) == 2 and self.loc.shape[-1:] not in ((), self.event_shape):
            raise Invalid(f"`mean` is {describe_shape(self.loc.shape)}, but `cov` is {describe_shape(self.cov.shape)}.")
        super().check_arguments()
        check_covariance(pairs.real_matrix(promoted(self.cov)), is_complex=True)

    def placed(self, offset: Expr, scale: Expr) -> Distribution:
        if len(scale.shape) > 1:
            raise Invalid(f"`{self.name}` can be scaled by a number or a list, but not by a matrix.")
        scales = pairs.times(pairs.linear(column, scale), pairs.conjugate(scale))
        mean = pairs.plus(offset, pairs.times(scale, self.loc))
        law = MultivariateComplexNormal(mean=mean, cov=pairs.times(scales, self.cov))
        law.check_arguments()
        return law

    def in_pairs(self) -> Distribution:
        mean = _interleaved(promoted(self.loc).pairs, self.event_shape[0])
        return MultivariateNormal(mean=mean, cov=pairs.real_matrix(promoted(self.cov)) / 2)


class ComplexFlat(ComplexFamily):
    """No prior, on the complex plane: the density is 1."""

    name, density_text, is_proper = "complex_flat", "1", False

    def placed(self, offset: Expr, scale: Expr) -> Distribution:
        return self

    def in_pairs(self) -> Distribution:
        return Flat()


class ComplexSequence(ComplexFamily):
    """A sequence of complex entries with these shapes, whose `parts` already have a real law."""

    def __init__(self, parts: Distribution, entry_shape: Shape, event_shape: Shape) -> None:
        super().__init__()
        self.parts, self._shape, self.event_shape = parts, parts.shape[:1] + entry_shape, event_shape

    @property
    def shape(self) -> Shape:
        return self._shape

    def placed(self, offset: Expr, scale: Expr) -> Distribution:
        raise Invalid("A sequence is shifted and scaled entry by entry.")

    def in_pairs(self) -> Distribution:
        return self.parts


class ComplexExact(Exact):
    """A complex value seen without noise."""

    is_complex = True

    def __init__(self, value: Expr) -> None:
        self.value = promoted(value)


class Paired(Distribution):
    """Independent parts that are drawn as one value, so that a mixture chooses once for both."""

    event_shape = (2,)

    def __init__(self, parts: Distribution) -> None:
        self.parts = parts

    @property
    def support(self) -> Support:
        return LINE

    @property
    def shape(self) -> Shape:
        return common_shape(self.parts.shape, self.event_shape)

    def log_density(self, y: Expr) -> Expr:
        return sum_last(filled(self.parts.log_density(y), self.event_shape))

    def conditions(self) -> list[Condition]:
        return [x._replace(rank=1) if x.margin.shape else x for x in self.parts.conditions()]

    def mean(self) -> Expr:
        return self.parts.mean()

    def variance(self) -> Expr:
        return column(self.parts.variance()) * np.eye(2)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        return self.parts.draw(rng, values, count, shape)


def in_pairs(law: Distribution, length: int | None = None) -> Distribution:
    """The real law of a complex one. With a `length`, the parts of that many values are interleaved in one list."""
    if isinstance(law, Choice):
        parts = [in_pairs(part, length) for part in law.parts]
        if law.event_shape:
            return type(law)(law.weights, parts)
        if length is None and isinstance(law, Mixture):
            return Mixture(law.weights, list(map(Paired, parts)))
        if isinstance(law, Mixture):
            raise Invalid("A mixture of single complex values can't be tested against a vector family.")
        return Cases([_interleaved(column(w), length) if length else column(w) for w in law.weights], parts)
    real = law.in_pairs() if isinstance(law, ComplexFamily) else Exact(pairs.as_real(law.mean()))
    if length is None or law.event_shape:
        return real
    return real.rebuilt(lambda x: _interleaved(x, length) if x.shape else x)


def _interleaved(x: Expr, length: int) -> Expr:
    rows = x.shape[:-2]
    return reshape(broadcast(x, (*rows, length, 2)), (*rows, 2 * length))
