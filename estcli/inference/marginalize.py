"""Integrating or summing some unknowns out of a target, which leaves a target over the others.

For M(x), the integral of exp(h(x, u)) over u, the result's factor is log M as a node of the graph, so it can be
maximised, differentiated or integrated like any other. Unknowns go in this order, each by the first way that fits:

1. one on which nothing depends, with a proper prior, totals 1;
2. the linear and normal ones have a closed form;
3. lists that fall into small `groups` are one batch of short integrals or sums, and so are labels;
4. two or three smooth continuous ones go to the batched cubature;
5. any other scalar is an integral node of `univariate`, which follows kinks and moving jumps;
6. longer lists that are tied together are sampled about their mode.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints
from estcli.graph.arithmetic import add, divide, exp, logaddexp, multiply, negative, square, subtract
from estcli.graph.arrays import broadcast, concatenate, flatten, stack
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Array, Expr, Operation, apply, constant, fresh_variable, reshape
from estcli.graph.matrices import matmul
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import entry, split_guards, substitute, variables
from estcli.graph.sums import total
from estcli.inference.factorize import by_entry, connected
from estcli.inference.target import Factor, Target, Variable, ancestors_first, prior_target
from estcli.inference.transforms import Layout
from estcli.method import Method, joined

if TYPE_CHECKING:
    from estcli.inference.integrate.batch import Weights

MOST_VALUES = 32  # of one entry of a list that is summed out
AGREEMENT = 1e-9  # of two lattices' log totals. The rule converges geometrically, so the finer is far better
CUBATURE_ACCURACY = 1e-10  # of that finer one: the mass below its floor
CUBATURE_COST = 1000.0  # of an integral, in plain operations: this times 30 for each coordinate

CLOSED_FORM = Method(
    "normal latent variables in closed form", "They enter linearly, with normal noise, so they integrate exactly."
)
CUBATURE = Method("cubature over the latent variables", "They are at most three values, and their density is smooth.")
PANELS = Method("adaptive quadrature over a latent variable", "It is one value, so panels can follow any kink or jump.")

Values = Mapping[str, Array]
Moments = tuple[Expr, Expr]  # the mean and the variance of each entry


class Step(NamedTuple):
    """Some unknowns gone from a target. Each function is of the variables that were left at that point."""

    names: Collection[str]
    rest: Target
    method: Method
    moments: Callable[[Expr], Moments | None]
    error: Callable[[Values], Array] = lambda _: 0.0  # of the log value
    # Changes of the log value that its error could be. Their root sum of squares bounds it, and so for their slopes.
    deviations: Callable[[], Expr] = lambda: constant([])
    check: Callable[[], None] = lambda: None  # raises NotConverged if the error is unknown wherever it is tried


class Marginal(NamedTuple):
    target: Target  # NaN where an integral didn't settle
    steps: Sequence[Step] = ()

    @property
    def method(self) -> Method:
        return joined(", ", [step.method for step in self.steps if step.method])

    def error(self, values: Values) -> np.ndarray:
        """Of the log value, at one point or a batch of the variables that are left. It is inf where it isn't known."""
        return np.fmin(sum((step.error(values) for step in self.steps), np.float64(0)), np.inf)

    def shift(self, point: Values, root: np.ndarray) -> dict[str, Array]:
        """How far the error can move a maximum, where R R' inverts minus the Hessian. A row of NaN in R is held."""
        layout, root = Layout([x.symbol for x in self.target.unknowns]), np.nan_to_num(root)
        deviations = [step.deviations() for step in self.steps]
        listed = concatenate([constant([0]), *(x for x in deviations if x.names <= point.keys())])
        seed = fresh_variable(listed.shape)
        program = Program(*gradient(listed, layout.symbols, seed), over=[seed])
        slopes = layout.join(program({**point, seed.name: np.eye(listed.size)[1:]}))
        return layout.split(np.linalg.norm(np.where(root.any(1), slopes, 0) @ root @ root.T, axis=0))

    def moments(self, quantity: Expr) -> Moments | None:
        """Given the variables that are left, by the law of total variance. None where no rule at hand gives them."""
        mean, variance = quantity, constant(np.zeros(quantity.shape))
        for step in self.steps:
            between, within = (
                (x, constant(0)) if x.names.isdisjoint(step.names) else step.moments(x) for x in (mean, variance)
            )
            if between is None or within is None:
                return None
            mean, variance = between[0], between[1] + within[0]
        return mean, variance


def marginalize(target: Target, names: Collection[str]) -> Marginal:
    """Raises NotConverged for a list that no way fits. Any data may still be variables."""
    steps: list[Step] = []
    while latent := [x for x in ancestors_first(target.unknowns)[::-1] if x.name in names]:
        step = next(filter(None, _ways(target, latent)), None)
        if step is None:
            name = max(latent, key=lambda x: x.symbol.size).name
            raise NotConverged(f"`{name}` has too many entries that depend on each other to be integrated out.")
        steps.append(step)
        target = step.rest
    return Marginal(target, steps)


def _ways(target: Target, latent: Sequence[Variable]) -> Iterator[Step | None]:
    """In the order of preference. The latent variables come before their parents."""
    from estcli.inference.gaussian.mixed_model import mixed_model

    if target.steps:
        yield _along_chain(target, latent)
    yield from (_dropped(leaf) for x in latent if (leaf := as_leaf(target, x)))
    names = {x.name for x in latent}
    linear = mixed_model(target, names)
    closed = Step(linear.names, linear.rest, CLOSED_FORM, linear.moments) if linear else None
    labels = [x for x in latent if x.distribution.support.listed(MOST_VALUES) is not None]
    # A closed form for only some of them would tie the others' groups together.
    if any(x.shape and x not in labels for x in latent) and not (linear and linear.names == names):
        yield _by_groups(target, latent)
    yield closed
    yield from (_by_groups(target, [x]) for x in labels)
    # A term that uses one unknown alone then leaves the integrals over the others.
    users, others = _split(target, names)
    terms = [term for factor in users for term in _terms(factor.log_value, [x.name for x in latent])]
    parted = Target(target.unknowns, (*others, *map(Factor, terms)), target.start)
    links = [term.names for term in terms] + [x.distribution.names | {x.name} for x in latent]
    linked = connected([x.name for x in latent], links)[0]
    group = [x for x in latent if x.name in linked]
    if _is_for_cubature(parted, group):
        yield _by_cubature(parted, group)
    if not any(x.shape for x in group):
        yield _by_panels(parted, group[0])
    yield _by_sampling(target, latent)


def _along_chain(target: Target, latent: Sequence[Variable]) -> Step | None:
    from estcli.inference.chains import chain_in

    chain = chain_in(target, [x.name for x in latent])
    if chain is None:
        return None
    if chain.is_fixed:
        chain.check()
    gone = [x.name for x in latent if x not in chain.marginal.unknowns]
    return Step(gone, chain.marginal, chain.method, lambda _: None)


def _dropped(leaf: Leaf) -> Step:
    x = leaf.variable

    def moments(quantity: Expr) -> Moments | None:
        if quantity is x.symbol and not x.distribution.event_shape:
            return broadcast(x.distribution.mean(), x.shape), broadcast(x.distribution.variance(), x.shape)
        step = _by_groups(prior_target([x]), [x])
        return step and step.moments(quantity)

    return Step([x.name], leaf.rest, Method(""), moments)


def _by_groups(target: Target, latent: Sequence[Variable]) -> Step | None:
    from estcli.inference.groups.elimination import by_groups

    found = by_groups(target, latent)
    if found is None:
        return None
    checks = found.error, found.deviations, found.check_kinks
    return Step(found.names, found.rest, found.method, found.checked_moments, *checks)


def _by_sampling(target: Target, latent: Sequence[Variable]) -> Step | None:
    from estcli.inference.groups.crossed import IMPORTANCE, by_sampling

    found = by_sampling(target, latent)
    if found is None:
        return None
    return Step(found.names, found.rest, IMPORTANCE, found.moments, found.error, found.deviations)


class Leaf(NamedTuple):
    variable: Variable
    rest: Target


def as_leaf(target: Target, x: Variable) -> Leaf | None:
    """If x has a proper prior, and nothing else uses it. Its parents keep to where its parameters are legal."""
    users, others = _split(target, [x.name])
    if len(users) != 1 or users[0].prior_of != x.name or users[0].distribution is None or not x.distribution.is_proper:
        return None
    if any(x.name in other.distribution.names for other in target.unknowns):
        return None
    legal = total(x.distribution.if_legal(constant(0)))
    return Leaf(x, _without(target, [x], [*others, Factor(legal, prior_of=x.name)]))


class Labels(NamedTuple):
    variable: Variable
    rest: Target
    values: np.ndarray
    chances: Expr  # [value, *shape], given the rest


def as_labels(target: Target, x: Variable) -> Labels | None:
    """If x takes a few values, and each factor takes it entry by entry, as a mixture takes its labels."""
    listed = x.distribution.support.listed(MOST_VALUES)
    if listed is None or len(listed) > MOST_VALUES or any(x.name in y.distribution.names for y in target.unknowns):
        return None
    split = by_entry(target, x)
    if split is None:
        return None
    values = np.unique(listed)
    logs = [substitute(split.terms, {x.name: np.full(x.shape, value)}) for value in values]
    log_sum = reduce(logaddexp, logs)
    rest = _without(target, [x], [*split.rest, Factor(total(log_sum))])
    return Labels(x, rest, values, stack([exp(term - log_sum) for term in logs]))


def _split(target: Target, names: Collection[str]) -> tuple[list[Factor], list[Factor]]:
    """The factors that use a named unknown, and the others."""
    users = [f for f in target.factors if f.prior_of in names or not f.log_value.names.isdisjoint(names)]
    return users, [factor for factor in target.factors if factor not in users]


def _without(target: Target, gone: Sequence[Variable], factors: Sequence[Factor]) -> Target:
    unknowns = tuple(x for x in target.unknowns if x not in gone)
    start = {x.name: target.start[x.name] for x in unknowns if x.name in target.start}
    return Target(unknowns, tuple(factors), start)


def _terms(x: Expr, names: Sequence[str]) -> list[Expr]:
    """Terms whose sum is x, parted by which of these variables they use."""
    terms = [x]
    for name in names:
        terms = [part for term in terms for part in _separated(term, name) if not part.equals(0)]
    return terms


def _by_cubature(target: Target, group: Sequence[Variable]) -> Step:
    names = [x.name for x in group]
    users, others = _split(target, names)
    node = _CubatureNode(Target(tuple(group), tuple(users), {}))
    return Step(names, _without(target, group, [*others, Factor(node.log_total)]), CUBATURE, node.moments, node.error)


def _by_panels(target: Target, x: Variable) -> Step | None:
    """For a scalar that has no child."""
    from estcli.univariate.integrals import integrate
    from estcli.univariate.nodes import expectation, log_integral
    from estcli.univariate.span import Span

    support = x.distribution.support
    is_whole = (
        support.step is not None and support.step.equals(1) and support.origin is not None and support.origin.equals(0)
    )
    if support.is_discrete and not is_whole:
        return None
    users, others = _split(target, [x.name])
    inside = sum((factor.log_value for factor in users), constant(0))
    log_total = log_integral(inside, x.symbol, support.low, support.high, support.is_discrete)

    def error(values: Mapping[str, Array]) -> np.ndarray:
        needed = variables(inside, support.low, support.high)
        if not values.keys() >= needed.keys() - {x.name}:
            return np.zeros(())  # it lies inside a later integral, whose own error shows its noise
        batch, given = _as_batch({name: symbol for name, symbol in needed.items() if name != x.name}, values)
        found = integrate(inside, Span.of(x.symbol, support), given)
        gap = np.abs(found.log_total - np.ravel(evaluate(log_total, given)))
        return np.where(found.is_converged, found.error + gap, np.inf).reshape(batch)

    def moments(quantity: Expr) -> Moments:
        over = inside, x.symbol, support.low, support.high, support.is_discrete
        mean = expectation(quantity, *over)
        return mean, expectation(square(quantity - mean), *over)

    return Step([x.name], _without(target, [x], [*others, Factor(log_total)]), PANELS, moments, error)


def _is_for_cubature(target: Target, group: Sequence[Variable]) -> bool:
    from estcli.inference.integrate.cubature import MOST_COORDINATES

    names = [x.name for x in group]
    if any(x.distribution.support.is_discrete for x in group):
        return False
    size = sum(x.symbol.size - x.distribution.support.is_simplex for x in group)
    bare = split_guards(sum((factor.log_value for factor in _split(target, names)[0]), constant(0)))[0]
    return (size > 1 or bool(group[0].shape)) and size <= MOST_COORDINATES and not breakpoints([bare], names, PIECEWISE)


def _separated(x: Expr, name: str) -> tuple[Expr, Expr]:
    """x as the sum of a part that is free of this variable and the rest."""
    zero = constant(0)
    if name not in x.names:
        return x, zero
    if x.op in (add, subtract, negative):
        outsides, insides = zip(*(_separated(arg, name) for arg in x.args), strict=True)
        return x.op(*outsides), x.op(*insides)
    if x.op in (multiply, divide) and name not in x.args[1].names:
        outside, inside = _separated(x.args[0], name)
        return zero if outside.equals(0) else x.op(outside, x.args[1]), x.op(inside, x.args[1])
    if x.op is multiply and name not in x.args[0].names:
        outside, inside = _separated(x.args[1], name)
        return zero if outside.equals(0) else x.args[0] * outside, x.args[0] * inside
    return zero, x


def _as_batch(symbols: Mapping[str, Expr], values: Mapping[str, Array]) -> tuple[tuple[int, ...], dict[str, Array]]:
    """The values' common batch shape, and each with that as one axis."""
    shapes = [np.shape(values[name])[: np.ndim(values[name]) - len(x.shape)] for name, x in symbols.items()]
    batch = np.broadcast_shapes(*shapes)
    return batch, {
        name: np.broadcast_to(values[name], batch + x.shape).reshape(-1, *x.shape) for name, x in symbols.items()
    }


class _CubatureNode:
    """log M, and the means that its derivatives are made of, as operations on the target's other variables.

    In coordinates whose range doesn't move, the derivative of log M is E[h'], and that of a mean E[g] is
    E[g' + g h'] - E[g] E[h']. All are sums over the lattices that gave M, which are kept for the last arguments.
    """

    def __init__(self, target: Target) -> None:
        from estcli.inference.integrate.batch import BatchCubature
        from estcli.inference.integrate.integrand import Integrand

        integrand = Integrand(target)
        starts = {x.name: np.full((1, *x.shape), np.nan) for x in target.unknowns}  # the middle of each support
        self._h, self._cubature = integrand.log_value, BatchCubature(integrand, starts, AGREEMENT)
        self._symbols = {name: x for name, x in variables(self._h).items() if name not in integrand.layout.slices}
        self._cost, self._transform = CUBATURE_COST * 30**integrand.size, integrand.transform
        self._given: dict[str, Array] | None = None
        self._rules: list[tuple[slice, Weights]] = []
        self._score = cache(lambda i: flatten(gradient(self._h, [list(self._symbols.values())[i]])[0]))
        self._mean = cache(self._mean_of)

        def pullback(node: Expr, cotangent: Expr, i: int) -> Expr:
            return cotangent * reshape(self._mean(self._score(i))(node.args), node.args[i].shape)

        self.log_total = self._node(lambda: self._log_totals, (), pullback)(tuple(self._symbols.values()))

    def error(self, values: Mapping[str, Array]) -> np.ndarray:
        if not values.keys() >= self._symbols.keys():
            return np.zeros(())
        batch = self._integrate(values)
        return (self._errors + CUBATURE_ACCURACY).reshape(batch)

    def moments(self, quantity: Expr) -> Moments | None:
        if not quantity.names <= {*self._symbols, *self._transform.values}:
            return None
        args, g = tuple(self._symbols.values()), flatten(self._transform.pull(quantity))
        mean, second = (reshape(self._mean(x)(args), quantity.shape) for x in (g, square(g)))
        return mean, second - square(mean)

    def _integrate(self, values: Mapping[str, Array]) -> tuple[int, ...]:
        batch, given = _as_batch(self._symbols, values)
        if self._given is not None and all(np.array_equal(given[name], self._given[name]) for name in given):
            return batch
        count, most = int(np.prod(batch)), max(1, self._cubature.capacity)
        self._given, self._rules = given, []
        self._log_totals, self._errors = np.empty(count), np.empty(count)
        for rows in (slice(start, min(count, start + most)) for start in range(0, count, most)):
            kept: list[Weights] = []
            found = self._cubature.integrate({name: x[rows] for name, x in given.items()}, keep=kept.append)
            self._log_totals[rows], self._errors[rows] = found.log_total, found.error
            self._rules += [(rows, weights) for weights in kept]
        return batch

    def _node(
        self, read: Callable[[], np.ndarray], shape: tuple[int, ...], pullback: Callable[[Expr, Expr, int], Expr]
    ) -> Callable[[tuple[Expr, ...]], Expr]:
        def value(*args: Array) -> Array:
            with np.errstate(all="ignore"):
                batch = self._integrate(dict(zip(self._symbols, args, strict=True)))
                return read().reshape(batch + shape)[()]

        op = Operation("marginal", value, pullback=pullback, cost=self._cost, accuracy=CUBATURE_ACCURACY)
        return lambda args: apply(op, args, shape) if args else constant(value())

    def _mean_of(self, g: Expr) -> Callable[[tuple[Expr, ...]], Expr]:
        """For a flat list, of the coordinates and the other variables."""
        program = Program(g)

        def read() -> np.ndarray:
            means = np.where(np.isfinite(self._log_totals)[:, None], np.zeros(g.size), np.nan)
            for rows, weights in self._rules:
                points = weights.points
                values = np.broadcast_to(
                    program(points.integrand.variables(points.u, points.case))[0], (points.count, g.size)
                )
                means[rows] += weights.mean(np.nan_to_num(values, posinf=0, neginf=0), rows.stop - rows.start)
            return means

        @cache
        def moments(i: int) -> Expr:
            symbol, entries = list(self._symbols.values())[i], [entry(g, k) for k in range(g.size)]
            return flatten(stack([flatten(gradient(x, [symbol])[0]) + x * self._score(i) for x in entries]))

        def pullback(node: Expr, cotangent: Expr, i: int) -> Expr:
            arg, cotangent = node.args[i], broadcast(cotangent, node.shape)
            rows = reshape(self._mean(moments(i))(node.args), (g.size, arg.size))
            return reshape(
                matmul(cotangent, rows) - total(cotangent * node) * self._mean(self._score(i))(node.args), arg.shape
            )

        return self._node(read, g.shape, pullback)
