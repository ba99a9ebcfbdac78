"""The univariate distributions of scipy.stats.

SciPy takes many logarithms after the fact, so that a far tail gives -inf, as if the support ended there. Such
densities are written out here in logarithms, and such tails are integrated from the density.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np
from scipy import special, stats

from estcli.distributions.arguments import bind
from estcli.distributions.base import Condition, Distribution
from estcli.distributions.bounded import VonMises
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

_LOG_ROOT_TAU = np.log(2 * np.pi) / 2
_SUBNORMAL = (-746, -700)  # the logarithms of doubles that have lost digits to underflow
_CANCELLED = -15  # below this logarithm, 1 - cdf has lost more than seven digits
_TAIL_NODES = 16  # exact to rounding where the tail's logarithm is as straight as it is so far out
_TAIL_TERMS = 256  # of a discrete tail, before the rest is summed as a geometric series


def _log_normal(z: Array) -> Array:
    return -z * z / 2 - _LOG_ROOT_TAU


def _log_levy(z: Array) -> Array:
    return -0.5 / z - 1.5 * np.log(z) - _LOG_ROOT_TAU


def _log_normal_inverse_gaussian(z: Array, a: Array, b: Array) -> Array:
    r = np.hypot(1, z)
    return np.log(a / np.pi * special.k1e(a * r) / r) + b * z - a * r + np.sqrt(a * a - b * b)


def _log_skellam(k: Array, a: Array, b: Array) -> Array:
    """With I(n, 2 sqrt(ab)) = (ab)^(n/2) 0F1(; n + 1; ab) / n!, which holds where the Bessel function underflows."""
    n, mean = np.abs(k), np.where(k >= 0, a, b)
    return n * np.log(mean) - a - b - special.gammaln(n + 1) + np.log(special.hyp0f1(n + 1, a * b))


def _log_kolmogorov(z: Array) -> Array:
    """The first term of each of its two series. Where it underflows, the second is below rounding."""
    small = _LOG_ROOT_TAU + np.log(np.pi**2 / (4 * z * z) - 1) - 2 * np.log(z) - np.pi**2 / (8 * z * z)
    return np.where(z < 1, small, np.log(8 * z) - 2 * z * z)


# For z inside the support, and SciPy's shapes in its order.
_LOG_DENSITIES: dict[str, Callable[..., Array]] = {
    "boltzmann": lambda k, rate, n: np.log(np.expm1(-rate) / np.expm1(-rate * n)) - rate * k,
    "dlaplace": lambda k, a: np.log(np.tanh(a / 2)) - a * np.abs(k),
    "foldnorm": lambda z, c: np.logaddexp(_log_normal(z - c), _log_normal(z + c)),
    "hypsecant": lambda z: np.log(2 / np.pi) - np.logaddexp(z, -z),
    "invweibull": lambda z, c: np.log(c) - (c + 1) * np.log(z) - z**-c,
    "johnsonsb": lambda z, a, b: np.log(b / (z * (1 - z))) + _log_normal(a + b * special.logit(z)),
    "johnsonsu": lambda z, a, b: np.log(b / np.hypot(1, z)) + _log_normal(a + b * np.arcsinh(z)),
    "kstwobign": _log_kolmogorov,
    "laplace": lambda z: -np.abs(z) - np.log(2),
    "levy": _log_levy,
    "levy_l": lambda z: _log_levy(-z),
    "logser": lambda k, p: k * np.log(p) - np.log(-k * np.log1p(-p)),
    "moyal": lambda z: -(z + np.exp(-z)) / 2 - _LOG_ROOT_TAU,
    "norminvgauss": _log_normal_inverse_gaussian,
    "pareto": lambda z, b: np.log(b) - (b + 1) * np.log(z),
    "planck": lambda k, rate: np.log(-np.expm1(-rate)) - rate * k,
    "rice": lambda z, b: np.log(z * special.i0e(z * b)) - (z - b) ** 2 / 2,
    "skellam": _log_skellam,
    "zipf": lambda k, a: -a * np.log(k) - np.log(special.zeta(a)),
}


def _mended(name: str, values: Array, floor: float, mend: Callable[..., Array], *args: Array) -> Array:
    """Logarithms at args = (z, shapes), with `mend(*args)` in place of those inside the support that lost digits."""
    is_lost = (values == -np.inf) | ((values > _SUBNORMAL[0]) & (values < floor))
    if not is_lost.any():
        return values
    z, *shapes = np.broadcast_arrays(*args)
    low, high = LAWS[name].support(*shapes)
    is_lost = is_lost & (z >= low) & (z <= high) & np.isfinite(z)
    values = np.array(values)
    with np.errstate(all="ignore"):
        better = mend(z[is_lost], *(shape[is_lost] for shape in shapes))
    values[is_lost] = np.where(better < floor + 1, better, values[is_lost])  # and so never NaN
    return values


def _log_density(name: str, z: Array, *shapes: Array) -> Array:
    law = LAWS[name]
    is_discrete = isinstance(law, stats.rv_discrete)
    values = np.asarray(law.logpmf(z, *shapes) if is_discrete else law.logpdf(z, *shapes), dtype=float)
    if name not in _LOG_DENSITIES:
        return values
    mended = _mended(name, values, _SUBNORMAL[1], _LOG_DENSITIES[name], z, *shapes)
    return np.where(z % 1 == 0, mended, values) if is_discrete else mended


def _log_tail(name: str, side: int, z: Array, *shapes: Array) -> Array:
    """Of the probability above z (side 1), or at most z (side -1)."""
    law = LAWS[name]
    values = np.asarray(law.logsf(z, *shapes) if side > 0 else law.logcdf(z, *shapes), dtype=float)
    base = stats.rv_discrete if isinstance(law, stats.rv_discrete) else stats.rv_continuous
    is_complement = side > 0 and type(law)._sf is base._sf and type(law)._logsf is base._logsf
    mend = partial(_summed_tail if base is stats.rv_discrete else _integrated_tail, name, side)
    return _mended(name, values, _CANCELLED if is_complement else _SUBNORMAL[1], mend, z, *shapes)


def _integrated_tail(name: str, side: int, z: Array, *shapes: Array) -> Array:
    """Gauss-Laguerre quadrature in v, the logarithm of the distance from the origin or from a finite end.

    A power's tail is exponential in v, and a lighter tail nearly so over the short stretch that matters.
    """
    end = LAWS[name].support(*shapes)[side > 0]
    is_finite = np.isfinite(end)
    length = np.where(is_finite, np.abs(end - z), np.maximum(np.abs(z), 1))

    def log_integrand(v: Array) -> Array:
        x = np.where(is_finite, end - side * length * np.exp(-v), z + side * length * np.expm1(v))
        return _log_density(name, x, *shapes) + np.log(length) + np.where(is_finite, -v, v)

    step = 1e-7  # about the root of the rounding error; the rate only scales the nodes
    rate = (log_integrand(0.0) - log_integrand(step)) / step
    nodes, weights = special.roots_laguerre(_TAIL_NODES)
    terms = log_integrand(nodes[:, None] / rate) + (nodes + np.log(weights))[:, None]
    return special.logsumexp(terms, axis=0) - np.log(rate)


def _summed_tail(name: str, side: int, z: Array, *shapes: Array) -> Array:
    terms = _log_density(name, np.floor(z) + (side > 0) + side * np.arange(_TAIL_TERMS)[:, None], *shapes)
    terms[-1] -= np.nan_to_num(np.log(-np.expm1(terms[-1] - terms[-2])), posinf=0, neginf=0)
    return special.logsumexp(terms, axis=0)


def _steps(*args: Array) -> list[Array]:
    """A first guess, which `differenced` shortens wherever it is too long."""
    return [0.02 * np.maximum(np.abs(x), 1) for x in args]


@cache
def _function(name: str, method: str, pick: int | None = None) -> Callable[..., Expr]:
    """One of a law's methods, or one entry of what it returns, as a function of expressions."""
    in_logs = {
        "log_density": partial(_log_density, name),
        "log_below": partial(_log_tail, name, -1),
        "log_above": partial(_log_tail, name, 1),
    }
    function = in_logs.get(method) or getattr(LAWS[name], method)

    def value(*args: Array) -> Array:
        found = function(*args)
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
        return self._call("log_density", z)

    def standard_log_below(self, z: Expr) -> Expr:
        return self._call("log_below", z)

    def standard_log_above(self, z: Expr) -> Expr:
        return self._call("log_above", z)

    @property
    def standard_moments(self) -> tuple[Expr, Expr]:
        return self._call("mean"), self._call("var")

    def standard_sample(self, rng: np.random.Generator, size: Shape, **shapes: Array) -> Array:
        whole = (x.astype(int) if self.is_discrete and not (x % 1).any() else x for x in shapes.values())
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
    if key == "vonmises":
        return _angle(arguments)
    loc = arguments.pop("loc", ZERO) if "scale" not in declared else ZERO  # any real number may move a lattice
    law = family(**arguments)
    law.check_arguments()
    return shifted(law, loc, ONE)


def _angle(arguments: Mapping[str, Expr]) -> Distribution:
    """SciPy's von Mises density repeats along the whole line, but its draws are from -pi to pi, as ours are."""
    if not arguments.get("scale", ONE).equals(1):
        raise Invalid("`scipy.vonmises` is an angle in radians and takes no `scale`. Use `scipy.vonmises_line`.")
    law = VonMises(mean=arguments.get("loc", ZERO), kappa=arguments["kappa"])
    law.check_arguments()
    return law
