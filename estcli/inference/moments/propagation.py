"""A model's first two moments, by the laws of iterated expectation and total covariance.

Each variable is its conditional mean plus an innovation, which is uncorrelated with all that comes before it and
has the covariance E[Var(variable | parents)]. Affine means pass expansions on, and polynomials multiply them.
Only the variables under some other function are integrated over, each group of them by itself.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from estcli.distributions.base import Distribution
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Array, Expr, walk
from estcli.inference.gaussian.covariance import covariance_root
from estcli.inference.moments.expansion import (
    Expansion,
    NoVariance,
    RelativeErrors,
    aligned,
    check_loadings,
    expand,
    features,
    fixed,
    from_roots,
)
from estcli.inference.moments.nonlinear import nonlinear_mean, nonlinear_moments
from estcli.inference.moments.polynomial_chaos import NotPolynomial, Source, Terms, mean_of_product
from estcli.inference.moments.products import Products, as_product
from estcli.inference.target import Target, Variable, ancestors_first
from estcli.method import Method
from estcli.options import Options


class Propagation:
    """Expansions of some quantities, and of the conditional means of the variables that nothing else uses."""

    def __init__(
        self,
        variables: Sequence[Variable],
        quantities: Sequence[Expr],
        options: Options,
        *,
        joint: Target | None = None,
        draws_data: bool = False,
    ) -> None:
        """The moments of a `joint` density, or with `draws_data` of draws of the model, need no conditional means."""
        self.variables, self.options, self.terms = variables, options, Terms()
        self.methods: list[Method] = []  # of the integrals that were needed
        self.errors = RelativeErrors()
        self._known: dict[str | Expr, Expansion] = {}
        self._products = Products(self.variables)
        quantities = list(map(self._products.rewritten, quantities))
        nonlinear = [feature for x in quantities for feature in features(x)]
        if joint is not None:  # its conditional means would be integrals inside integrals
            self._integrate(variables, nonlinear, density=joint)
        elif draws_data:
            self._integrate(ancestors_first(variables), nonlinear, by_sampling=True)
        else:
            self._pass_down(self.variables, quantities)

    def _pass_down(self, variables: Sequence[Variable], quantities: Sequence[Expr]) -> None:
        used = ancestors_first(variables, of={name for x in quantities for name in x.names} | _parents(variables))
        self._means = {x.name: self._products.rewritten(broadcast(x.distribution.mean(), x.shape)) for x in variables}
        nonlinear = [feature for x in (*quantities, *self._means.values()) for feature in features(x)]
        for x in variables:  # before any integral is spent
            _require_finite(x, variance.value if (variance := x.distribution.variance()).is_constant else 0)
        try:
            for members, group in self._products.groups(nonlinear):
                self._expand_group(members, group)
        except NoVariance as lack:
            users = (x.symbol for x in variables if lack.quantity.op and lack.quantity in walk([self._means[x.name]]))
            raise NoVariance(next(users, lack.quantity)) from None
        for x in used:
            if x.name not in self._known:
                self._known[x.name] = self._with_innovation(x)
        self._note_error("integrated", self.terms.error)

    def _note_error(self, kind: str, error: float) -> None:
        self.errors = self.errors._replace(**{kind: max(getattr(self.errors, kind), float(error))})

    def expand(self, x: Expr) -> Expansion:
        return expand(self._products.rewritten(x), self._leaf)

    def signal_and_noise(self, y: Variable) -> tuple[Expansion, np.ndarray]:
        """y as an expansion, and the covariance of each draw's remainder, which is uncorrelated with all else."""
        if y.name in self._known:
            return self._known[y.name], np.zeros((1, 1))
        signal, variance = self._mean_and_variance(y)
        if y.distribution.event_shape:
            draws = y.shape[:-1] if variance.ndim > 2 else ()
            return signal, np.broadcast_to(variance, draws + variance.shape[-2:])
        return signal, (np.broadcast_to(variance, y.shape) if variance.ndim else variance)[..., None, None]

    def _expand_group(self, members: list[Variable], group: list[Expr]) -> None:
        """As polynomials of independent values and of a few integrated parts, or failing that by one integral."""
        before, accounts = dict(self._known), (list(self.methods), self.errors)
        try:
            for part in self._products.groups(atom for feature in group for atom in self._products.atoms(feature)):
                names = {x.name for x in part.members}
                inside = [feature for feature in group if feature.names <= names]
                self._integrate(part.members, list(dict.fromkeys(part.features + inside)))
            for x in members:
                if x.name not in self._known:
                    self._known[x.name] = self._from_independent_values(x)
            for feature in group:
                self._leaf(feature)
        except NotPolynomial:
            self._known, (self.methods, self.errors) = before, accounts
            self._integrate(members, group)

    def _integrate(
        self,
        variables: Sequence[Variable],
        nonlinear: list[Expr],
        density: Target | None = None,
        *,
        by_sampling: bool = False,
    ) -> None:
        quantities = [*(x.symbol for x in variables), *nonlinear]
        found = nonlinear_moments(variables, quantities, self.terms, self.options, density, by_sampling=by_sampling)
        self._known |= zip([x.name or x for x in quantities], found.expansions, strict=True)
        self._note_error("sampled" if found.is_sampled else "integrated", found.relative_error)
        self.methods.append(found.method)

    def _from_independent_values(self, x: Variable) -> Expansion:
        """Written as a + b Z with Z independent of its parents, a variable can take part in products."""
        form = x.distribution.location_scale() if x.distribution.names else None
        if form is None or not form[1].names or form[2].names or x.distribution.event_shape:
            return self._with_innovation(x)
        location, scale, law = form
        z = self._innovated(self.expand(broadcast(law.mean(), x.shape)), law.variance().value, x, law)
        spread = self.terms.product(np.multiply, self.expand(broadcast(scale, x.shape)), z, x.symbol)
        return _sum(self.expand(broadcast(location, x.shape)), spread)

    def _with_innovation(self, x: Variable) -> Expansion:
        return self._innovated(*self._mean_and_variance(x), x, x.distribution)

    def _mean_and_variance(self, x: Variable) -> tuple[Expansion, np.ndarray]:
        mean = expand(self._means[x.name], self._leaf)
        formula = self._products.rewritten(x.distribution.variance())
        parts = [part for part in features(formula) if part.names == formula.names and part not in self._known]
        # Parts that would each be integrated over all its variables are cheaper together.
        is_whole = sum(self._products.atoms(part) == [part] for part in parts) > 1
        variance = self._integrated_mean(formula) if is_whole else expand(formula, self._mean_of)
        _require_finite(x, mean.mean, variance.mean)
        if not x.distribution.event_shape:
            relative = np.where(variance.mean > 0, variance.error / variance.mean, 0)
            self._note_error("noise", relative.max())
        elif size := np.abs(variance.mean).max():
            self._note_error("noise", variance.error.max() / size)
        return mean, variance.mean

    def _innovated(self, mean: Expansion, variance: Array, x: Variable, law: Distribution) -> Expansion:
        _require_finite(x, mean.mean, variance)
        shape, size, width = mean.mean.shape, mean.mean.size, math.prod(law.event_shape)
        if not np.any(variance):
            return mean
        check_loadings(size + len(mean.terms), shape)
        zero = np.zeros(shape)
        roots = (
            np.broadcast_to(covariance_root(variance), (*shape, width)) if law.event_shape else np.sqrt(variance + zero)
        )
        source = _source(law, shape)
        names = x.symbol.names if source else frozenset(parent.name for parent in self._products.ancestors(x.symbol))
        return _sum(mean, from_roots(zero, zero, self.terms.new(size, names, source), roots.reshape(-1, width, width)))

    def _leaf(self, node: Expr) -> Expansion:
        key = node.name or node
        if key not in self._known:
            if (product := as_product(node)) is None:
                raise NotPolynomial
            a, b = (expand(factor, self._leaf) for factor in (product.a, product.b))
            self._known[key] = self.terms.product(product.multiply, a, b, node)
        return self._known[key]

    def _mean_of(self, node: Expr) -> Expansion:
        """The mean alone of a variable or a feature, which takes less than its expansion does."""
        if known := self._known.get(node.name or node):
            return fixed(known.mean, known.error)
        if product := as_product(node):
            multiply, a, b = product
            leaf = self._mean_of if self._products.are_independent(a, b) else self._leaf
            with contextlib.suppress(NotPolynomial):
                return fixed(*mean_of_product(multiply, expand(a, leaf), expand(b, leaf)))
        return self._integrated_mean(node)

    def _integrated_mean(self, x: Expr) -> Expansion:
        mean, error, method = nonlinear_mean(self._products.ancestors(x), x, self.options)
        self.methods.append(method)
        return fixed(mean, error)


def _parents(variables: Sequence[Variable]) -> set[str]:
    return {name for x in variables for name in x.distribution.names}


def _source(law: Distribution, shape: tuple[int, ...]) -> Source | None:
    """The law of the standardised innovations, where they are independent of each other and of their parents."""
    if law.variance().names:
        return None
    if law.gaussian() is not None:
        return Source(None, shape)
    if law.event_shape:
        return None
    if law.names and (form := law.location_scale()) and form[1].is_constant and (form[1].value > 0).all():
        law = form[2]
    return None if law.names else Source(law, shape)


def _sum(a: Expansion, b: Expansion) -> Expansion:
    terms, (first, second) = aligned([a, b])
    return Expansion(a.mean + b.mean, a.error + b.error, terms, first + second)


def _require_finite(x: Variable, *moments: Array) -> None:
    if not all(np.isfinite(moment).all() for moment in moments):
        raise NoVariance(x.symbol)
