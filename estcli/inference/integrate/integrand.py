"""What is left to integrate numerically: a log density over free coordinates, for each of some cases.

A case fixes the variables that aren't coordinates: discrete unknowns, the ends of a cell, or a data set.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TypeAlias

import numpy as np

from estcli.distributions.base import ONE, Distribution
from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints
from estcli.graph.arithmetic import log1p, negative, sigmoid, softplus, subtract
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Array, Expr, constant, reshape, walk
from estcli.graph.program import Program, evaluate
from estcli.graph.stacking import operation_count
from estcli.graph.structure import rewrite, split_guards, variables
from estcli.inference.gaussian.linear_model import LinearGaussian
from estcli.inference.integrate.cells import WHOLE, Cells
from estcli.inference.integrate.noncentring import (
    Change,
    NormalLikelihood,
    compress_tails,
    multiplier_of,
    noncentre,
    normal_likelihood,
)
from estcli.inference.target import Factor, Target, ancestors_first, support_box
from estcli.inference.transforms import Layout, Transform, unconstrain
from estcli.numerics.precision import EPSILON

Values: TypeAlias = Mapping[str, np.ndarray]  # name -> an array with one batch axis in front

LOG_WEIGHT = "#log_weight"  # a case may stand for several
FEWEST_EFFECTS = 4  # fewer go to cubature, which follows a funnel as it is written
POINT_WORK, LINEAR_WORK = 50, 300  # elementwise operations spent on any point, and on setting up its QR


def take(values: Values, rows: Array) -> dict[str, np.ndarray]:
    return {name: value[rows] for name, value in values.items()}


def case_count(cases: Values) -> int:
    return max(map(len, cases.values()), default=1)


def crossed(parts: Sequence[Values]) -> dict[str, np.ndarray]:
    """Every combination of one case from each part. The last part's changes fastest."""
    picks = np.indices([case_count(part) for part in parts], dtype=np.int32).reshape(len(parts), -1) if parts else ()
    return {name: value for part, rows in zip(parts, picks, strict=True) for name, value in take(part, rows).items()}


class Integrand:
    """The target, less its `linear` part, in coordinates that are free of every support and of a hierarchy's funnel.

    Methods take coordinates u (..., size), and the number of the `case` that each point is in.
    """

    cases: Values = MappingProxyType({})

    def __init__(
        self,
        target: Target,
        linear: LinearGaussian | None = None,
        cells: Cells = WHOLE,
        likelihoods: Mapping[str, NormalLikelihood] | None = None,
        tails: Mapping[str, tuple[np.ndarray, np.ndarray]] | None = None,
    ) -> None:
        """`likelihoods` shape the non-centring, and `tails` has a centre and spread for unknowns to be drawn in."""
        self.target, self.linear, self.cells, self._likelihoods = target, linear, cells, likelihoods or {}
        self.marginal = linear.marginal if linear else target
        self._free = unconstrain(self.marginal.unknowns, cells.supports)
        self.continuous = [x for x in self.marginal.unknowns if x.name in self._free.values]
        self.discrete = [x for x in self.marginal.unknowns if x.name not in self._free.values]
        self._symbols = dict(zip(self._free.values, self._free.coordinates.symbols, strict=True))
        if cells.ends:
            self._free = self._free.then(cells.transform(self._symbols))
        self.changes = {name: compress_tails(self._symbols[name], *at) for name, at in (tails or {}).items()}
        self.changes |= self._noncentrings()
        self.transform, self._moved = self._free, dict[str, Expr]()
        for name, change in self.changes.items():
            u, pull = self._symbols[name], self.transform.pull
            is_log = self._free.is_log[self._free.coordinates.slices[u.name]]
            self._moved[u.name] = pull(change.old)
            step = Transform([u], {u.name: self._moved[u.name]}, [change.new], pull(change.log_jacobian), is_log)
            self.transform = self.transform.then(step)
        self.layout, self.size, self.is_log = self.transform.coordinates, self.transform.size, self.transform.is_log

    def with_cases(self, cases: Values) -> Integrand:
        other = copy.copy(self)
        other.cases = cases
        return other

    def lifted(self, log_factor: Expr) -> Integrand:
        """The density times a factor of the unknowns, in the same coordinates."""
        return self.with_density(self.log_value + self.transform.pull(log_factor))

    def with_density(self, log_value: Expr) -> Integrand:
        """Another log density of the same coordinates."""
        other = copy.copy(self)
        other.log_value, other._density = log_value, Program(log_value)
        return other

    def _noncentrings(self) -> dict[str, Change]:
        with_prior = {factor.prior_of for factor in self.marginal.factors if factor.distribution}
        changes = {}
        for x in sorted(ancestors_first(self.continuous), key=lambda x: x.name in self.multipliers):
            has_parents = not x.distribution.names.isdisjoint(self._symbols) or x.name in self.multipliers
            if x.distribution.is_sequence and any(_has_free_noise(f, x.name) for f in self.marginal.factors):
                continue
            if has_parents and x.name in with_prior and x.name not in self.cells.supports:
                u = self._symbols[x.name]
                data = self._likelihoods.get(x.name, NormalLikelihood(np.zeros(u.shape), np.zeros(u.shape)))
                changes[x.name] = noncentre(u, x.distribution, data, self.multipliers.get(x.name, ONE))
        return {name: change for name, change in changes.items() if change}

    @cached_property
    def log_likelihood(self) -> Expr:
        return sum((f.log_value for f in self.marginal.factors if not f.prior_of), constant(0))

    @cached_property
    def multipliers(self) -> dict[str, Expr]:
        """For each list of standard effects that is used only times a spread, that spread."""
        found, scalars = dict[str, Expr](), [x for x in self.continuous if not x.shape]
        for x in (x for x in self.continuous if x.symbol.size >= FEWEST_EFFECTS and _is_standard(x.distribution)):
            has_children = any(x.name in y.distribution.names for y in self.marginal.unknowns)
            spread = None if has_children else multiplier_of(x.symbol, self.log_likelihood)
            if spread is not None and spread.names and spread.names <= {y.name for y in scalars}:
                ((least, _),) = Program(spread).bounds(*support_box(self.marginal.unknowns))
                found |= {x.name: spread} if least >= 0 else {}
        return found

    @cached_property
    def _complemented(self) -> set[str]:
        """The unknowns on [0, 1] whose distance from 1 the density uses."""
        supports = {x.name: x.distribution.support for x in self.continuous if x.name not in self.cells.supports}
        shares = {name for name, s in supports.items() if s.low.equals(0) and s.high.equals(1) and not s.ties_entries}
        return shares & {_complement_of(node) for node in walk([self.marginal.log_value])} if shares else shares

    def _exact_complement(self, node: Expr) -> Expr:
        """1 - p from p's logit, which keeps a pole at 1 long after p itself has rounded to 1."""
        name = _complement_of(node)
        if name not in self._complemented:
            return node
        u = self._moved.get(self._symbols[name].name, self._symbols[name])
        return reshape(-softplus(u) if node.op is log1p else sigmoid(-u), node.shape)

    @cached_property
    def log_value(self) -> Expr:
        exact = {name: change.log_prior for name, change in self.changes.items() if change.log_prior is not None}
        written = sum((f.log_value for f in self.marginal.factors if f.prior_of not in exact), constant(0))
        written = rewrite([written], self._exact_complement)[0] if self._complemented else written
        return self.transform.pull(sum(exact.values(), written)) + self.transform.log_jacobian

    @cached_property
    def work(self) -> float:
        """About how many elementwise operations one evaluation takes."""
        return POINT_WORK + operation_count(self.log_value) + (LINEAR_WORK + self.linear.work if self.linear else 0)

    @cached_property
    def accuracy(self) -> float:
        """That of its least accurate operation, such as an inner integral, beyond rounding."""
        return max(node.op.accuracy if node.op else 0 for node in walk([self.log_value]))

    def varies(self, x: Expr) -> bool:
        """Whether an expression of the unknowns changes with the coordinates."""
        return not x.names.isdisjoint(self._symbols)

    def breakpoints(self, roots: Sequence[Expr]) -> list[Expr]:
        """Expressions of the unknowns outside the linear part, which are 0 where a root jumps or kinks."""
        zeros = [point.zero for point in breakpoints(roots, self._symbols, PIECEWISE)]
        zeros = [x for x in dict.fromkeys(zeros) if not self.linear or x.names.isdisjoint(self.linear.names)]
        bounds = Program(*zeros).bounds(*support_box(self.target.unknowns, variables(*zeros).values())) if zeros else []
        return [x for x, (low, high) in zip(zeros, bounds, strict=True) if np.any((low < 0) & (high > 0))]

    @cached_property
    def is_rough(self) -> bool:
        """Whether the density has a kink, or a wall that ties several unknowns."""
        bare, walls = split_guards(self.target.log_value)
        return any(len(x.names & self._symbols.keys()) > 1 for x in walls) or bool(self.breakpoints([bare]))

    def marking(self, names: Collection[str]) -> np.ndarray:
        """Which places hold the coordinates of these unknowns. Those of cells belong to none."""
        is_marked = np.zeros(self.size, bool)
        symbols = [self._symbols[name] for name in names if self._symbols[name].name in self.layout.slices]
        is_marked[self.layout.places(symbols)] = True
        return is_marked

    @cached_property
    def is_changed(self) -> np.ndarray:
        return self.marking(self.changes)

    @cached_property
    def is_bounded(self) -> np.ndarray:
        """Which coordinates are plain logits, of unknowns between two fixed ends."""
        supports = {x.name: self.cells.supports.get(x.name, x.distribution.support) for x in self.continuous}
        is_finite = {
            name: all(end.is_constant and np.isfinite(end.value).all() for end in s[:2]) for name, s in supports.items()
        }
        return (
            self.marking([name for name, s in supports.items() if is_finite[name] and not s.ties_entries])
            & ~self.is_changed
        )

    @cached_property
    def _density(self) -> Program:
        return Program(self.log_value)

    def variables(self, u: np.ndarray, case: Array) -> dict[str, np.ndarray]:
        """All that a pulled expression uses."""
        return take(self.cases, case) | self.layout.split(u)

    def log_density_of(self, variables: Values) -> np.ndarray:
        """An overflow, like a NaN, is rounding at an end of a support, and counts as density 0."""
        (value,) = self._density(variables)
        return np.where(value < np.inf, value + variables.get(LOG_WEIGHT, 0), -np.inf)

    def log_density(self, u: np.ndarray, case: Array) -> np.ndarray:
        value = self.log_density_of(self.variables(u, case))
        if value.shape == u.shape[:-1]:
            return value
        return np.broadcast_to(value, np.broadcast_shapes(value.shape, u.shape[:-1]))

    def values(self, u: np.ndarray, case: Array) -> dict[str, np.ndarray]:
        """The cases' variables, and the continuous unknowns outside the linear part."""
        cases = take(self.cases, np.broadcast_to(case, u.shape[:-1]))
        return cases | self.transform.to_values(u, cases) if self.size else cases

    @cached_property
    def _centred(self) -> Program:
        """The coordinates before any change, and the margins within which those resolve the new ones."""
        old = [self._moved.get(u.name, u) for u in self._free.coordinates.symbols]
        margins = [self.transform.pull(change.margin) for change in self.changes.values()]
        return Program(concatenate(old), concatenate([constant(1), *margins]))

    def rounding(self, u: np.ndarray, case: Array, largest: float) -> np.ndarray:
        """How far the coordinates shift when the unknowns are rounded to doubles; inf past a size of largest^(+-1)."""
        old, margins = self._centred(self.variables(u, case))
        values = self.values(u, case)
        nudged = values | {name: values[name] * (1 + 2 * EPSILON) for name in self._symbols}
        shifts = np.abs(self._free.to_coordinates(nudged) - old) - 1e-12 * np.abs(old)
        exact = self._free.coordinates.places(self._symbols[name] for name in self._complemented)
        shifts[..., exact] = np.where(
            (old[..., exact] > 0) & (old[..., exact] < np.log(largest)), 0, shifts[..., exact]
        )
        moved = shifts.max(-1)
        sizes = np.abs(Layout([x.symbol for x in self.continuous]).pack(values))
        is_moderate = ((sizes < largest) & ((sizes * largest > 1) | (sizes == 0))).all(-1) & (margins > 0).all(-1)
        if self.linear:
            is_moderate &= self.linear.is_resolved(values)
        if self.linear and not self.linear.is_linear:  # an amplitude grows without bound as its shape dies away
            flat = {name: value.reshape(moved.size, *value.shape[moved.ndim :]) for name, value in values.items()}
            is_moderate &= (np.abs(self.linear.given(flat, moved.size).mean) < largest).all(1).reshape(moved.shape)
        return np.where(is_moderate & (moved < np.inf), np.maximum(moved, 0), np.inf)

    def with_compressed_tails(self, names: Collection[str], centre: np.ndarray, spread: np.ndarray) -> Integrand:
        """The same integral, in coordinates that shorten these unknowns' tails beyond a spread from a centre."""
        centres, spreads = self.layout.split(centre), self.layout.split(spread)
        tails = {name: (centres[u.name], spreads[u.name]) for name, u in self._symbols.items() if name in names}
        return Integrand(self.target, self.linear, self.cells, self._likelihoods, tails).with_cases(self.cases)

    def noncentred_at(self, u: np.ndarray, case: int) -> Integrand:
        """The same integral, non-centred for the gradient and curvature that the likelihood has at one point."""
        log_likelihood = self._free.pull(self.log_likelihood)
        values, old = self.values(u, case), self._centred(self.variables(u, case))[0]
        point = take(self.cases, case) | self._free.coordinates.split(old)
        likelihoods = {
            name: normal_likelihood(
                log_likelihood, self._symbols[name], point, evaluate(change.scale, values), change.axes
            )
            for name, change in self.changes.items()
        }
        for name in self.multipliers.keys() & likelihoods.keys():
            likelihoods[name] = likelihoods[name].of_product(float(evaluate(self.multipliers[name], values)))
        return Integrand(self.target, self.linear, self.cells, likelihoods).with_cases(self.cases)


def _has_free_noise(factor: Factor, name: str) -> bool:
    """Whether these data may measure the sequence with a noise of unknown size.

    A non-centred path is free to pass through them all, and the climbs would follow that noise down to 0.
    """
    law = factor.distribution
    if factor.prior_of == name or name not in factor.log_value.names or (law and law.support.is_discrete):
        return False
    form = law.location_scale() if law else None
    return bool(name in form[0].names and form[1].names if form else factor.log_value.names - {name})


def _is_standard(prior: Distribution) -> bool:
    """Whether it is a fixed law of independent entries on the line, with a location and a scale."""
    return prior.support.is_endless and not (prior.names or prior.event_shape) and prior.location_scale() is not None


def _complement_of(node: Expr) -> str:
    """The name of p, if this is 1 - p or its log."""
    if node.op is log1p and node.args[0].op is negative:
        return node.args[0].args[0].name
    is_complement = node.op is subtract and node.args[0].equals(1) and node.size == node.args[1].size
    return node.args[1].name if is_complement else ""
