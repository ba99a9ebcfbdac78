"""Sequences with a few values, whose factors each use a few neighbouring steps: a hidden Markov model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estcli.distributions.tables import Exact
from estcli.errors import NotConverged
from estcli.graph.analysis.affine import linear_combination
from estcli.graph.arithmetic import chain, sqrt, square
from estcli.graph.arrays import broadcast, concatenate, part, sum_last, sum_to
from estcli.graph.expr import Array, Expr, Operation, apply, constant, reshape
from estcli.graph.program import Program, evaluate
from estcli.graph.rows import NoTemplate, by_rows, rows_at
from estcli.inference.chains.chain import Chain, Law
from estcli.inference.chains.forward_backward import Run, Tables, Trellis
from estcli.inference.chains.terms import Slot, Term, Window, in_order
from estcli.inference.target import Factor, Target
from estcli.inference.transforms import Layout
from estcli.inference.unknown import impossible
from estcli.method import Method
from estcli.numerics.precision import EPSILON, TINY
from estcli.numerics.scan import SCAN_CALLS

MOST_VALUES = 2048  # of one entry
MOST_MOVES = MOST_VALUES**2  # from the states at one step
MOST_TURNS = 100  # after which a rule that still reaches new values is taken to have no end of them
MOST_AXES = 48  # components in a window, as NumPy's arrays have 64 axes at most
MOST_WORK, MOST_STATES = 2e9, 2e8  # moves, and states, at all the steps: about a minute, and 2 GB
RECURSION_CALLS = 10 * SCAN_CALLS  # with its tables, sums of logarithms and scales
DIFFERENCE = 1e-5  # of the tables, for third derivatives

FORWARD_BACKWARD = Method(
    "forward-backward recursion", "The chain has a few states, so all its paths are summed exactly, step by step."
)
FORWARD = Method("forward recursion", "The chain has a few states, so its paths up to each step are summed exactly.")
VITERBI = Method("Viterbi's algorithm", "The chain has a few states, so its best path is found exactly, step by step.")


class _Table(NamedTuple):
    run: int
    slots: list[Slot]
    values: Expr  # [combination of the slots' values, step of the run or 1]


class FiniteChain(Chain):
    def __init__(self, target: Target, window: Window, *, is_filtered: bool = False) -> None:
        super().__init__(target, window, is_filtered=is_filtered)
        self.method = FORWARD if is_filtered else FORWARD_BACKWARD
        factors = self.states.factors(self.factors)
        self.values: list[np.ndarray] = []  # of each component
        rules: list[Term] = []
        for x in self.window.sequences:
            listed = x.distribution.support.listed(MOST_VALUES)
            if listed is None:
                rules += [term for factor in factors if factor.prior_of == x.name for term in self._rules_of(factor)]
            values = np.array(listed or [] if x.labels else sorted(listed or []))
            self.values += [values] * len(self.window.components[x.name])
        self._follow(rules)
        self._depth([])
        terms = [term for factor in factors for term in self._terms_of(factor)]
        self.runs = self.window.runs(terms)
        self.tables = self._tables(terms)

    @property
    def step(self) -> tuple[int, ...]:
        return tuple(map(len, self.values))

    def _rules_of(self, definition: Factor) -> Iterator[Term]:
        """Of a sequence with no noise: the templates of an entry, and of what it equals."""
        for draws in self.window.draws_of(definition):
            if not isinstance(draws.law, Exact):
                raise NoTemplate
            yield from self.window.terms_of_draws(draws, [(draws.value, ()), (draws.law.value, ())])

    def _follow(self, rules: Sequence[Term]) -> None:
        """Give each such sequence the values that its rules reach. They must be whole, so that none is rounded."""
        for _ in range(MOST_TURNS):
            before = self.step
            for term in rules:
                entry, rule = term.templates
                own = next(slot.component for slot in term.slots if slot.symbol.name in entry.names)
                used = [slot for slot in term.slots if slot.symbol.name in rule.names]
                if all(self.step[slot.component] for slot in used):
                    found = self._at_combinations(used, by_rows(rule, term.feeds))
                    if found.names or np.any(found.value % 1):
                        raise NoTemplate
                    self.values[own] = np.union1d(self.values[own], found.value)
                    self._depth(rules)
            if self.step == before and all(before):
                return
        raise NoTemplate

    def _terms_of(self, factor: Factor) -> Iterator[Term]:
        if factor.distribution is None:  # censored readings
            yield from self._summands(factor.log_value)
            return
        for draws in self.window.draws_of(factor):
            yield from self.window.terms_of_draws(draws, [(draws.law.log_mass(draws.value), ())])

    def _summands(self, total: Expr) -> Iterator[Term]:
        offset, parts = linear_combination(total)
        yield from self.window.terms_of(constant(offset))
        for x, weights in parts.items():
            yield from self.window.terms_of(chain(weights.reshape(x.shape), x))

    def _depth(self, parts: Iterable[Term | _Table]) -> int:
        depth = max([1, *(slot.lag for x in parts for slot in x.slots)])
        states, values, count = math.prod(self.step) ** depth, math.prod(self.step), self.window.count
        is_small = states * values <= min(MOST_MOVES, MOST_WORK / count) and states * count <= MOST_STATES
        if not is_small or len(self.step) * (depth + 1) > MOST_AXES:
            raise NoTemplate
        return depth

    def _at_combinations(self, slots: Sequence[Slot], x: Expr) -> Expr:
        """Along a new first axis: x at each combination of the slots' values, the oldest slot slowest."""
        slots = sorted(slots, key=lambda slot: (-slot.lag, slot.component))
        combinations = np.array([*itertools.product(*(self.values[slot.component] for slot in slots))])
        feeds = {slot.symbol: constant(column) for slot, column in zip(slots, combinations.T, strict=True)}
        return broadcast(by_rows(x, feeds), (len(combinations), *x.shape))

    def _tables(self, terms: Sequence[Term]) -> list[_Table]:
        self._depth(terms)
        return [
            _Table(i, term.slots, self._at_combinations(term.slots, term.over(run, term.templates[0])))
            for term in terms
            for i, run in enumerate(self.runs)
            if term.is_in(run)
        ]

    def _graph(self, probes: Sequence[_Table] = ()) -> _Graph:
        """The probes add tables of zeros, whose marginals are then at hand."""
        tables = [*(x._replace(values=constant(np.zeros(x.values.shape))) for x in probes), *self.tables]
        return _Graph(tables, self.runs, self.step, self._depth(tables))

    @cached_property
    def log_total(self) -> Expr:
        return self._graph().log_total()

    def check(self) -> None:
        self._require_finite(self.log_total.value)

    def _require_finite(self, log_weight: float) -> None:
        if log_weight == -np.inf:
            raise impossible(self.target)
        if not np.isfinite(log_weight):
            raise NotConverged("A reading has an infinite density in some state of the chain.")

    def rounding(self, values: Mapping[str, Array]) -> float:
        """That of the largest log weight, and of those of all the steps, which add up at random."""
        sizes = (np.abs(x[np.isfinite(x)]).max(initial=0) for x in Program(*(x.values for x in self.tables))(values))
        return float(16 * EPSILON * (np.sqrt(self.window.count) + sum(sizes)))

    def law_of(self, quantity: Expr) -> Law | None:
        quantity = self.states.in_states(quantity)
        try:
            return self._of_entries(quantity)
        except NoTemplate:
            if quantity.shape:
                return None
        try:
            return self._of_sum(quantity)
        except NoTemplate:
            return None

    def _of_entries(self, quantity: Expr) -> Law:
        terms = self.window.terms_of(quantity)
        self._depth(terms)
        templates = [self._at_combinations(term.slots, term.templates[0]) for term in terms]
        probes = [
            _Table(i, term.slots, constant(np.broadcast_to(0.0, (template.size, len(run)))))
            for term, template in zip(terms, templates, strict=True)
            for i, run in enumerate(self.runs)
        ]
        marginals, width = self._graph(probes).marginals(self.is_filtered), max(x.size for x in templates)
        values, chances, start = [], [], 0
        for term, template in zip(terms, templates, strict=True):
            padded = np.minimum(np.arange(width), template.size - 1)
            own = rows_at(marginals, start + self._places(term.steps, padded, template.size))
            start += self.window.count * template.size
            chances.append(own if width == template.size else own * (np.arange(width) < template.size))
            values.append(broadcast(by_rows(rows_at(template, padded), term.feeds), own.shape))
        each, weights = in_order(terms, values, quantity.shape), in_order(terms, chances, quantity.shape)
        mean = sum_last(chain(weights, each))
        variance = sum_last(chain(weights, square(each - reshape(mean, (*mean.shape, 1)))))
        return Law(mean, variance, values=each, chances=weights)

    def _places(self, steps: np.ndarray, combinations: np.ndarray, size: int) -> np.ndarray:
        """[step, combination], in the tables of one term for all the runs, each with `size` combinations."""
        starts, lengths = np.array([(run.start, len(run)) for run in self.runs]).T
        own = np.searchsorted(starts, steps, "right") - 1
        return (starts[own] * (size - 1) + steps)[:, None] + lengths[own, None] * combinations

    def _of_sum(self, quantity: Expr) -> Law:
        """A total of terms has the mean and variance that the log total's first two derivatives give."""
        probes = self._tables(list(self._summands(quantity)))
        graph = self._graph(probes)
        size = graph.flat.size - sum(probe.values.size for probe in probes)
        direction = concatenate([*(probe.values for probe in probes), constant(np.zeros(size))])
        mean = sum_to(chain(graph.marginals(False), direction), ())
        return Law(mean, sum_to(chain(graph.covariances(graph.flat, direction), direction), ()))

    def _named(self, paths: np.ndarray) -> dict[str, Array]:
        """From the joint values [..., step]."""
        places = np.unravel_index(paths, self.step) if len(self.step) > 1 else (paths,)
        found = {}
        for x in self.window.sequences:
            entries = np.stack([self.values[i][places[i]] for i in self.window.components[x.name]], -1)
            found[x.name] = entries.reshape(paths.shape[:-1] + x.shape)
        return found

    def paths(self, rng: np.random.Generator, values: Mapping[str, Array], count: int) -> dict[str, Array]:
        graph = self._graph()
        return self._named(np.moveaxis(graph.trellis(evaluate(graph.flat, values)).draw(rng, count), 0, -1))

    def mode(self) -> dict[str, Expr]:
        """It jumps from path to path as the other unknowns move, and has no slope in between."""
        graph, layout = self._graph(), Layout([x.symbol for x in self.window.sequences])

        def value(flat: Array) -> Array:
            paths = layout.pack(self._named(graph.trellis(flat).best_path_of_each())) if flat.size else flat
            return paths.reshape(*flat.shape[:-1], layout.size)

        op = Operation(
            "best_path", value, pullback=lambda *_: constant(np.zeros(graph.flat.shape)), cost=graph.work / layout.size
        )
        path = apply(op, (graph.flat,), (layout.size,))
        return {x.name: part(path, layout.slices[x.name].start, x.shape) for x in layout.symbols}

    def best_paths(self, most: int) -> tuple[list[dict[str, Array]], float]:
        """With their log weight. The chain uses no other variable."""
        graph = self._graph()
        trellis = graph.trellis(graph.flat.value)
        paths = trellis.best_paths(most)
        log_value = trellis.log_weight(paths[0])
        self._require_finite(log_value)
        return [self._named(path) for path in paths], log_value


class _Graph:
    """The recursions as operations on one flat list of all the tables."""

    def __init__(self, tables: Sequence[_Table], runs: Sequence[range], step: tuple[int, ...], depth: int) -> None:
        self.tables, self.runs, self.step, self.depth = tables, runs, step, depth
        self.flat = concatenate([table.values for table in tables])
        self.window = [Slot(lag, i) for lag in range(depth, -1, -1) for i in range(len(step))]
        self.work = 20 * runs[-1].stop * math.prod(step) ** (depth + 1)  # of one recursion, in plain operations

    def trellis(self, flat: Array) -> Trellis:
        flat = flat.reshape(-1, flat.shape[-1]).T
        if np.isnan(flat).any():
            flat = np.where(np.isnan(flat), -np.inf, flat)
        parts, start = [list[np.ndarray]() for _ in self.runs], 0
        for run, slots, values in self.tables:
            axes = [self.step[slot.component] if slot in slots else 1 for slot in self.window]
            parts[run].append(flat[start : start + values.size].reshape(*axes, values.shape[1], -1))
            start += values.size
        runs = [Run(len(run), Tables(own)) for run, own in zip(self.runs, parts, strict=True)]
        return Trellis(runs, self.step, self.depth)

    def _marginals(self, flat: Array, is_filtered: bool = False) -> Array:
        if not flat.size:
            return flat
        found = [iter(tables) for tables in self.trellis(flat).marginals(is_filtered=is_filtered)]
        rows = [np.moveaxis(next(found[table.run]), -1, 0) for table in self.tables]
        return np.concatenate([x.reshape(len(x), -1) for x in rows], 1).reshape(flat.shape)

    def log_total(self) -> Expr:
        def value(flat: Array) -> Array:
            return self.trellis(flat).log_total().reshape(flat.shape[:-1])[()] if flat.size else flat[..., 0]

        def pullback(node: Expr, cotangent: Expr, _: int) -> Expr:
            return cotangent * apply(self._gradient, node.args, self.flat.shape)

        op = Operation("chain_total", value, pullback=pullback, cost=self.work, calls=RECURSION_CALLS)
        return apply(op, (self.flat,), ())

    def _operation(self, name: str, value: Callable[..., Array], pullback: Callable[..., Expr]) -> Operation:
        return Operation(name, value, pullback=pullback, cost=3 * self.work / self.flat.size, calls=3 * RECURSION_CALLS)

    @cached_property
    def _gradient(self) -> Operation:
        return self._operation("chain_marginals", self._marginals, lambda node, u, _: self.covariances(node.args[0], u))

    def marginals(self, is_filtered: bool) -> Expr:
        if is_filtered:
            return constant(self._marginals(self.flat.value, is_filtered))
        return apply(self._gradient, (self.flat,), self.flat.shape)

    @cached_property
    def _hessian(self) -> Operation:
        def value(flat: Array, direction: Array) -> Array:
            return self._marginals(flat + 1j * np.where(np.isfinite(flat + direction), direction, 0)).imag

        def pullback(node: Expr, cotangent: Expr, i: int) -> Expr:
            flat, direction = node.args
            if i:
                return self.covariances(flat, cotangent)
            step = DIFFERENCE / (sqrt(sum_to(square(direction), (1,))) + TINY)
            above, below = (self.covariances(flat + side * step * direction, cotangent) for side in (1, -1))
            return (above - below) / (2 * step)

        return self._operation("chain_covariances", value, pullback)

    def covariances(self, flat: Expr, direction: Expr) -> Expr:
        """Of each entry's indicator with the sum of the direction along the path."""
        return apply(self._hessian, (flat, direction), flat.shape)
