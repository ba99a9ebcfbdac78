"""What is left to integrate numerically: a log density over free coordinates, for each of some cases.

A case fixes the variables that aren't coordinates: discrete unknowns, the ends of a piece, or a data set.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TypeAlias

import numpy as np

from estcli.distributions.base import Support
from estcli.graph.arithmetic import log1p, negative, sigmoid, softplus, subtract
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Array, Expr, constant, reshape, walk
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import rewrite, split_guards, substitute
from estcli.inference.integrate.integrand.centring import Change, DataTerm, compress_tails, data_term, recentre
from estcli.inference.integrate.integrand.linear import Block
from estcli.inference.integrate.integrand.pieces import kinks
from estcli.inference.integrate.integrand.stacking import operation_count
from estcli.inference.space import Layout, Space
from estcli.inference.target import Target, ancestors_first
from estcli.numerics.precision import EPSILON

Values: TypeAlias = Mapping[str, np.ndarray]  # name -> an array with one batch axis in front

LOG_WEIGHT = "#log_weight"  # a case may stand for several


def take(values: Values, rows: Array) -> dict[str, np.ndarray]:
    return {name: value[rows] for name, value in values.items()}


def case_count(cases: Values) -> int:
    return max(map(len, cases.values()), default=1)


def _complement_of(node: Expr) -> str:
    """The name of p, if this is 1 - p or its log."""
    if node.op is log1p and node.args[0].op is negative:
        return node.args[0].args[0].name
    is_complement = node.op is subtract and node.args[0].equals(1) and node.size == node.args[1].size
    return node.args[1].name if is_complement else ""


def _has_two_ends(support: Support) -> bool:
    return not support.is_simplex and all(end.is_constant and np.isfinite(end.value).all() for end in support[:2])


class Integrand:
    """The target, less its linear block, with the Jacobian of its coordinates and with hierarchies recentred.

    Methods take coordinates u (..., size), and as `owner` the number of the case that each of them is in.
    """

    cases: Values = MappingProxyType({})

    def __init__(
        self,
        target: Target,
        block: Block | None = None,
        supports: Mapping[str, Support] | None = None,
        data: Mapping[str, DataTerm] | None = None,
        tails: Mapping[str, tuple[np.ndarray, np.ndarray]] | None = None,
    ) -> None:
        """`data` shapes the recentring, and `tails` has a centre and spread for the unknowns to be drawn in."""
        self.target, self.block, self.supports = target, block, supports or {}
        self.outer = block.outer if block else target
        self.space = Space(self.outer.unknowns, supports)
        self.layout, self.size = self.space.coordinates, self.space.size
        self._symbols = {x.name: u for x, u in zip(self.space.continuous, self.layout.symbols, strict=True)}
        self._data = data or {}
        self.changes = {name: compress_tails(self._symbols[name], *own) for name, own in (tails or {}).items()}
        self.changes |= self._recentrings()
        self._moved: dict[str, Expr] = {}
        for name, change in self.changes.items():
            self._moved[self._symbols[name].name] = self._in_new_coordinates(change.old)

    def with_cases(self, cases: Values) -> Integrand:
        other = copy.copy(self)
        other.cases = cases
        return other

    def _recentrings(self) -> dict[str, Change]:
        with_prior = {factor.prior_of for factor in self.outer.factors if factor.distribution}
        changes = {}
        for x in ancestors_first(self.space.continuous):
            if x.name in with_prior and x.name not in self.supports and x.distribution.names & self._symbols.keys():
                u = self._symbols[x.name]
                no_data = DataTerm(np.zeros(u.shape), np.zeros(u.shape))
                changes[x.name] = recentre(u, x.distribution, self._data.get(x.name, no_data))
        return {name: change for name, change in changes.items() if change}

    def _in_new_coordinates(self, x: Expr) -> Expr:
        """An expression of unknowns and of new coordinates, as one of the new coordinates alone."""
        used = x.names & self._symbols.keys()
        return substitute(x, {name: substitute(self.space.values[name], self._moved) for name in used})

    def pull(self, x: Expr) -> Expr:
        """An expression of the unknowns, as one of the coordinates."""
        return substitute(self.space.pull(x), self._moved)

    @cached_property
    def _complemented(self) -> set[str]:
        """The unknowns on [0, 1] whose distance from 1 the density uses."""
        supports = {x.name: x.distribution.support for x in self.space.continuous if x.name not in self.supports}
        shares = {
            name for name, own in supports.items() if own.low.equals(0) and own.high.equals(1) and not own.is_simplex
        }
        return shares & {_complement_of(node) for node in walk([self.outer.log_value])} if shares else shares

    def _exact_complement(self, node: Expr) -> Expr:
        """1 - p from p's logit, which keeps a pole at 1 long after p itself has rounded to 1."""
        if (name := _complement_of(node)) not in self._complemented:
            return node
        u = self._symbols[name]
        return reshape(-softplus(u) if node.op is log1p else sigmoid(-u), node.shape)

    @cached_property
    def log_value(self) -> Expr:
        exact = {name: change.log_prior for name, change in self.changes.items() if change.log_prior is not None}
        written = sum((f.log_value for f in self.outer.factors if f.prior_of not in exact), self.space.log_jacobian)
        written = rewrite([written], self._exact_complement)[0] if self._complemented else written
        added = sum([*exact.values(), *(change.log_jacobian for change in self.changes.values())], constant(0))
        return self.pull(written) + self._in_new_coordinates(added)

    @cached_property
    def work(self) -> float:
        """About how many elementwise operations one evaluation takes."""
        return 50 + operation_count(self.log_value) + (300 + self.block.work if self.block else 0)

    def varies(self, x: Expr) -> bool:
        """Whether an expression of the unknowns changes with the coordinates."""
        return not x.names.isdisjoint(self._symbols)

    def _marking(self, names: Collection[str]) -> np.ndarray:
        return np.array([name in names for name, u in self._symbols.items() for _ in range(u.size)], bool)

    @cached_property
    def is_rough(self) -> bool:
        """Whether the density may have a kink or a wall that the coordinates don't line up with."""
        bare, walls = split_guards(self.target.log_value)
        names = frozenset(self._symbols)
        return any(len(x.names & names) > 1 for x in walls) or any(x.names & names for x in kinks([bare]))

    @cached_property
    def is_changed(self) -> np.ndarray:
        return self._marking(self.changes)

    @cached_property
    def is_bounded(self) -> np.ndarray:
        """Which coordinates are plain logits, of unknowns between two fixed ends."""
        names = [x.name for x in self.space.continuous if _has_two_ends(x.distribution.support)]
        return self._marking(names) & ~self.is_changed

    @cached_property
    def is_log(self) -> np.ndarray:
        """Which coordinates are logarithms, and so have a natural unit."""
        return self._marking([name for name, x in self.space.values.items() if x.op])

    @cached_property
    def _density(self) -> Program:
        return Program(self.log_value)

    @cached_property
    def _values(self) -> Program:
        return Program(*(self.pull(x.symbol) for x in self.space.continuous))

    def variables(self, u: np.ndarray, owner: Array) -> dict[str, np.ndarray]:
        """All that a pulled expression uses."""
        return take(self.cases, owner) | self.layout.split(u)

    def log_density(self, u: np.ndarray, owner: Array) -> np.ndarray:
        value = self._log_density(self.variables(u, owner))
        return np.broadcast_to(value, np.broadcast_shapes(value.shape, u.shape[:-1]))

    def log_density_on_grid(self, nodes: Sequence[np.ndarray]) -> np.ndarray:
        """In the first case. The longest axis goes first, so that a chunk's points share the work that it takes."""
        order, variables = np.argsort([-len(own) for own in nodes]), take(self.cases, 0)
        axes = dict(zip(order, np.ix_(*(nodes[i] for i in order)), strict=True))
        for x, places in zip(self.layout.symbols, self.layout.split(np.arange(self.size)).values(), strict=True):
            joined = np.stack(np.broadcast_arrays(*(axes[i] for i in places.flat)), -1)
            variables[x.name] = joined.reshape(joined.shape[:-1] + x.shape)
        return self._log_density(variables).transpose(np.argsort(order))

    def _log_density(self, variables: Values) -> np.ndarray:
        """An overflow, like a NaN, is rounding at an end of a support, and counts as density 0."""
        (value,) = self._density(variables)
        return np.where(value < np.inf, value + variables.get(LOG_WEIGHT, 0), -np.inf)

    def values(self, u: np.ndarray, owner: Array) -> dict[str, np.ndarray]:
        """The cases' variables, and the continuous unknowns outside the block."""
        cases = take(self.cases, np.broadcast_to(owner, u.shape[:-1]))
        continuous = self._values(cases | self.layout.split(u)) if self.size else []
        return cases | dict(zip(self._symbols, continuous, strict=True))

    def coordinates(self, values: Values) -> np.ndarray:
        """The inverse of `values`."""
        old = self.layout.split(self.space.to_coordinates(values))
        new = Program(*(change.new for change in self.changes.values()))({**values, **old}) if self.changes else []
        return self.layout.pack(old | {self._symbols[name].name: u for name, u in zip(self.changes, new, strict=True)})

    @cached_property
    def _checks(self) -> Program:
        old = [self._moved.get(u.name, u) for u in self.layout.symbols]
        margins = [self._in_new_coordinates(change.margin) for change in self.changes.values()]
        return Program(concatenate(old), concatenate([constant(1), *margins]))

    def rounding(self, u: np.ndarray, owner: Array, reach: float) -> np.ndarray:
        """How far the coordinates shift when the unknowns are rounded to doubles; inf past a size of reach^(+-1)."""
        old, margins = self._checks(self.variables(u, owner))
        values = self.values(u, owner)
        nudged = values | {name: values[name] * (1 + 2 * EPSILON) for name in self._symbols}
        shifts = np.abs(self.space.to_coordinates(nudged) - old) - 1e-12 * np.abs(old)
        is_kept = self._marking(self._complemented) & (old > 0) & (old < np.log(reach))
        moved = np.where(is_kept, 0, shifts).max(-1)
        sizes = np.abs(Layout([x.symbol for x in self.space.continuous]).pack(values))
        is_moderate = ((sizes < reach) & ((sizes * reach > 1) | (sizes == 0))).all(-1) & (margins > 0).all(-1)
        if self.block and not self.block.is_linear:  # an amplitude grows without bound as its shape dies away
            flat = {name: value.reshape(moved.size, *value.shape[moved.ndim :]) for name, value in values.items()}
            is_moderate &= (np.abs(self.block.given(flat, moved.size).mean) < reach).all(1).reshape(moved.shape)
        return np.where(is_moderate & (moved < np.inf), np.maximum(moved, 0), np.inf)

    def with_compressed_tails(self, names: Collection[str], centre: np.ndarray, spread: np.ndarray) -> Integrand:
        """The same integral, in coordinates that shorten these unknowns' tails beyond a spread from a centre."""
        centres, spreads = self.layout.split(centre), self.layout.split(spread)
        tails = {name: (centres[u.name], spreads[u.name]) for name, u in self._symbols.items() if name in names}
        return Integrand(self.target, self.block, self.supports, self._data, tails).with_cases(self.cases)

    def recentred_at(self, u: np.ndarray, owner: int) -> Integrand:
        """The same integral, recentred for the slope and curvature that the likelihood has at one point."""
        likelihood = self.space.pull(sum((f.log_value for f in self.outer.factors if not f.prior_of), constant(0)))
        values, point = self.values(u, owner), self.variables(self._checks(self.variables(u, owner))[0], owner)
        data = {
            name: data_term(likelihood, self._symbols[name], point, evaluate(change.spread, values))
            for name, change in self.changes.items()
        }
        return Integrand(self.target, self.block, self.supports, data).with_cases(self.cases)
