"""The univariate distributions of scipy.stats."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
from scipy import stats

from estcli.distributions.arguments import bind
from estcli.distributions.base import Condition, Distribution
from estcli.distributions.family import LocationScale
from estcli.distributions.parameters import END, POSITIVE, REAL, parameter
from estcli.distributions.shifts import shifted
from estcli.distributions.support import ONE, ZERO, Support, integers, is_infinite
from estcli.errors import Invalid
from estcli.graph.expr import Array, Expr, Operation, Shape, constant
from estcli.graph.special.differences import differenced
from estcli.spec.suggestions import suggest

LAWS = {name: x for name, x in vars(stats).items() if isinstance(x, stats.rv_continuous | stats.rv_discrete)}
LAWS.pop("poisson_binom", None)  # its one parameter is a whole list, where ours are elementwise


def _steps(*args: Array) -> list[Array]:
    """A first guess, which `differenced` shortens wherever it is too long."""
    return [0.02 * np.maximum(np.abs(x), 1) for x in args]


@cache
def _function(name: str, method: str, pick: int | None = None) -> Callable[..., Expr]:
    """One of a law's methods, or one entry of what it returns, as a function of expressions."""
    law = LAWS[name]

    def value(*args: Array) -> Array:
        found = getattr(law, method)(*args)
        return np.asarray(found if pick is None else found[pick], dtype=float)[()]

    slopes = differenced(f"scipy.{name}.{method}", value, _steps)
    return lambda *args: slopes((0,) * len(args))(*args) if args else constant(value())


@cache
def _legality(name: str) -> Operation:
    return Operation(
        "scipy.is_legal",
        lambda *args: np.where(np.isnan(LAWS[name].support(*args)[0]), -1.0, 1.0) + np.zeros(np.broadcast(*args).shape),
        lambda _, *args: (None,) * len(args),
    )


class Borrowed(LocationScale):
    """A SciPy law. Its derivatives come from differences, and it has no interval bounds."""

    key: str
    scale = ONE  # a discrete law has none

    @property
    def shapes(self) -> list[Expr]:
        return [getattr(self, name) for name in self.parameters if name not in ("loc", "scale")]

    @property
    def is_discrete(self) -> bool:
        return isinstance(LAWS[self.key], stats.rv_discrete)

    @property
    def support(self) -> Support:
        law = LAWS[self.key]
        if type(law)._get_support is stats.rv_continuous._get_support:  # the shapes don't move its ends
            ends = constant(law.a), constant(law.b)
        else:
            ends = self._call("support", pick=0), self._call("support", pick=1)
        low, high = (end if is_infinite(end) else self.loc + self.scale * end for end in ends)
        return integers(low, high) if self.is_discrete else Support(low, high)

    def _call(self, method: str, *z: Expr, pick: int | None = None) -> Expr:
        return _function(self.key, method, pick)(*z, *self.shapes)

    def relations(self) -> dict[str, Condition]:
        return {"SciPy doesn't allow these values": Condition(_legality(self.key)(*self.shapes))} if self.shapes else {}

    def standard_log_density(self, z: Expr) -> Expr:
        return self._call("logpmf" if self.is_discrete else "logpdf", z)

    def standard_log_below(self, z: Expr) -> Expr:
        return self._call("logcdf", z)

    def standard_log_above(self, z: Expr) -> Expr:
        return self._call("logsf", z)

    @property
    def standard_moments(self) -> tuple[Expr, Expr]:
        return self._call("mean"), self._call("var")

    def standard_sample(self, rng: np.random.Generator, size: Shape, **own: Array) -> Array:
        whole = (x.astype(int) if self.is_discrete and not (x % 1).any() else x for x in own.values())
        return LAWS[self.key].rvs(*whole, size=size, random_state=rng)


def borrow(key: str, positional: Sequence[Expr], named: Mapping[str, Expr]) -> Distribution:
    """`scipy.KEY(...)`, with SciPy's own arguments."""
    name = f"scipy.{key}"
    if key not in LAWS:
        advice = suggest(key, LAWS).replace("`", "`scipy.", 1)
        raise Invalid(f"`{name}` is not a univariate distribution of scipy.stats.{advice}")
    shapes = (LAWS[key].shapes or "").replace(",", " ").split()
    declared = {f"_{shape}": parameter(None, **{shape: END}) for shape in shapes} | {"loc": parameter(0, loc=REAL)}
    if isinstance(LAWS[key], stats.rv_continuous):
        declared["scale"] = parameter(1, scale=POSITIVE)
    family = type(key, (Borrowed,), {"key": key, "name": name, **declared})
    arguments = bind(name, list(declared.values()), positional, named)
    loc = arguments.pop("loc", ZERO) if "scale" not in declared else ZERO  # any real number may move a lattice
    law = family(**arguments)
    law.check_arguments()
    return shifted(law, loc, ONE)
