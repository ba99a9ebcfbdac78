"""The law of a sequence, given step by step: each entry may use earlier ones, its own or another sequence's."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn, Self

import numpy as np

from estcli.distributions.base import Condition, Distribution, Gaussian
from estcli.distributions.support import INFINITY, MINUS_INFINITY, Support, integers, union
from estcli.distributions.tables import Exact
from estcli.errors import Inapplicable
from estcli.graph.arrays import broadcast, concatenate
from estcli.graph.derivatives import directional
from estcli.graph.expr import Array, Expr, Operation, Shape, apply, constant, fresh_variable, reshape
from estcli.graph.matrices import matmul
from estcli.graph.program import Program, evaluate
from estcli.graph.rows import by_rows, rows_at
from estcli.graph.structure import degree, entry, pick, substitute, variables
from estcli.graph.sums import total

MOST_TRIALS = 64  # values at which a table's total is checked
MOST_UNROLLED = 300  # steps whose whole covariance matrix is formed, for the methods that know no chains
MOST_WIDENINGS = 300  # steps for which a range that moves with the last entry is followed. Then it is endless


class Piece(NamedTuple):
    """Steps that share a law: one of the first, or all the rest. The law is a template, and `value` is the entry."""

    steps: range
    law: Distribution
    value: Expr
    feeds: dict[Expr, Expr]

    @property
    def rows(self) -> slice:
        return slice(self.steps.start, self.steps.stop)

    @property
    def draws(self) -> Shape:
        """Of one step."""
        return self.value.shape[: len(self.value.shape) - len(self.law.event_shape)]

    def lifted(self, template: Expr) -> Expr:
        """[step, *shape]."""
        return broadcast(by_rows(template, self.feeds), (len(self.steps), *template.shape))


class Definition(NamedTuple):
    """One of several sequences that use each other. A list of formulas has exact laws."""

    symbol: Expr
    first: tuple[Distribution, ...]  # in the sequences' symbols
    rule: tuple[Distribution, ...]  # none if the first entries are all


class Stepwise(Distribution):
    """The whole sequence is one draw. `definitions` are in an order in which one step can be drawn.

    `lags` say which earlier entry of a sequence some of the rules' `holders` stand for.
    """

    is_sequence = True

    def __init__(
        self,
        name: str,
        definitions: Sequence[Definition],
        feeds: Mapping[Expr, Expr],
        lags: Mapping[str, tuple[str, int]],
    ) -> None:
        self.name, self.lags, self.holders = name, lags, list(feeds)
        self.sequences = [x.symbol for x in definitions]  # lists, which `given` leaves as they are
        self.laws = tuple((x.first, x.rule) for x in definitions)
        self.feeds = tuple(feeds.values())
        self.place = [x.name for x in self.sequences].index(name)
        self.event_shape = self.sequences[self.place].shape
        self.is_seen: np.ndarray | None = None  # by entry, where some were not
        self._drawn: dict[str, Array] = {}
        self._support: Support | None = None  # once it is known

    def sharing_draws_with(self, other: Stepwise) -> Self:
        """Sequences that use each other are drawn together, by the first that is asked."""
        self._drawn = other._drawn
        return self

    def rebuilt(self, change: Callable[[Expr], Expr]) -> Self:
        law = copy.copy(self)
        law._support = None
        return super(Stepwise, law).rebuilt(change)

    def seen_at(self, is_seen: np.ndarray) -> Self:
        law = copy.copy(self)
        law.is_seen = is_seen
        return law

    def started_at(self, paths: Mapping[str, Array]) -> Self:
        """With each improper first entry fixed at that of these paths."""
        law = copy.copy(self)
        law.laws = tuple(
            (tuple(own if own.is_proper else Exact(constant(paths[x.name][k])) for k, own in enumerate(first)), rule)
            for x, (first, rule) in zip(self.sequences, self.laws, strict=True)
        )
        return law

    @property
    def shape(self) -> Shape:
        return self.event_shape

    def ingredients(self) -> Iterator[Expr | Distribution]:
        yield from (law for first, rule in self.laws for law in (*first, *rule))
        yield from self.feeds

    def inner_laws(self) -> Iterator[Distribution]:
        first, rule = self.laws[self.place]
        return iter((*first, *rule))

    @property
    def names(self) -> frozenset[str]:
        return super().names - {self.name, *(x.name for x in self.holders)}

    @property
    def parents(self) -> frozenset[str]:
        return self.names - {x.name for x in self.sequences[self.place :]}

    @property
    def uses_itself(self) -> bool:
        return any(self.name in x.names for x in self.ingredients())

    def pieces(self, y: Expr | None = None) -> list[Piece]:
        """With y in the place of the sequence itself."""
        own, (first, rule) = self.sequences[self.place], self.laws[self.place]
        y, value = own if y is None else y, fresh_variable(own.shape[1:])
        values = {} if y is own else {self.name: y}
        found = []
        for start, law in enumerate((*first, *rule)):
            steps = range(start, start + 1 if start < len(first) else own.shape[0])
            rows = rows_at(y, slice(steps.start, steps.stop))
            used = (pair for pair in zip(self.holders, self.feeds, strict=True) if pair[0].name in law.names)
            feeds = {x: substitute(feed, values) for x, feed in used} | {value: rows}
            found.append(Piece(steps, law.given(values), value, feeds))
        return found

    def _total(self, piece: Piece, terms: Expr) -> Expr:
        rows = piece.lifted(broadcast(terms, piece.draws))
        if self.is_seen is None:
            return total(rows)
        is_seen = self.is_seen[piece.rows]
        return total(pick(rows, is_seen)) if is_seen.any() else constant(0)

    def log_density(self, y: Expr) -> Expr:
        """Steps with no noise, or singular noise, leave the path no density, unless all its values are listed."""
        kinds = {law.support.is_discrete for law in self.inner_laws()}
        if kinds == {self.support.is_discrete} or y.is_constant:
            with suppress(Inapplicable):
                return sum(
                    (
                        self._total(x, x.law.log_mass(x.value) if y.is_constant else x.law.log_density(x.value))
                        for x in self.pieces(y)
                    ),
                    constant(0),
                )
        return _no_density(self.name, [y, *self.symbols().values()])

    def log_allowed(self, y: Expr) -> Expr:
        return sum((self._total(x, x.law.log_allowed(x.value)) for x in self.pieces(y)), constant(0))

    def conditions(self) -> list[Condition]:
        """Those that don't depend on the path. The others are guards in the density."""
        own = {x.name for x in self.sequences}
        lifted = [
            Condition(margin := by_rows(condition.margin, piece.feeds), condition.is_strict, len(margin.shape))
            for piece in self.pieces()
            for condition in piece.law.conditions()
        ]
        return [condition for condition in lifted if condition.margin.names.isdisjoint(own)]

    def whole_arguments(self) -> dict[str, str]:
        return {name: words for name, words in super().whole_arguments().items() if name in self.names}

    def check(self, values: Mapping[str, Array]) -> None:
        """At a few steps, with entries that the sequence may take."""
        count = max((len(values[name]) for name in self.names), default=MOST_TRIALS)
        known = {**values, self.name: self.level_paths(count)}
        for piece in self.pieces():
            for row in sorted({0, len(piece.steps) // 2, len(piece.steps) - 1}):
                now = dict(known)
                for x, feed in piece.feeds.items():
                    source = self.name if x is piece.value else self.lags.get(x.name, ("",))[0]
                    now[x.name] = known[source][:, 0] if source in known else _row(feed, row, known)
                symbols = piece.law.symbols().items()
                piece.law.check({name: np.broadcast_to(now[name], (count, *x.shape)) for name, x in symbols})

    def _ordinary_values(self) -> list[float]:
        support = self.support
        usual = np.clip([1.0, 2.0] if support.is_discrete else [0.5, 0.75], support.low.value, support.high.value)
        return support.listed(MOST_TRIALS) or usual.tolist()

    def level_paths(self, count: int) -> Array:
        """Each stays at one value of the support."""
        column = np.resize(self._ordinary_values(), count).reshape(-1, *[1] * len(self.shape))
        return np.broadcast_to(column, (count, *self.shape))

    def scattered_paths(self, rng: np.random.Generator, count: int) -> Array:
        """Their entries are values of the support. They follow no law, and take no loop over the steps."""
        return rng.choice(self._ordinary_values(), (count, *self.shape))

    @property
    def support(self) -> Support:
        """One that holds every entry's, and has fixed ends."""
        if self._support is None:
            supports = [law.support for law in self.inner_laws()]
            is_fixed = not any(x.names or x.shape for s in supports for x in (s.low, s.high, *s.placing))
            if not all(support.is_discrete for support in supports):
                self._support = Support(*self._range(supports))
            elif is_fixed:
                self._support = union(supports)
            else:
                ends = self._range(supports)
                self._support = integers(*ends) if self._keeps_whole(supports) else Support(*ends)
        return self._support

    def _keeps_whole(self, supports: Sequence[Support]) -> bool:
        """Whether whole entries lead to whole ones. The other variables are tried at a value that is not."""
        for piece, support in zip(self.pieces(), supports, strict=True):
            for place in (by_rows(x, piece.feeds) for x in support.placing):
                own = {x.name for x in self.sequences}
                trial = {name: np.full(x.shape, 1.0 if name in own else 0.7) for name, x in variables(place).items()}
                if np.any(evaluate(place, trial) % 1):
                    return False
        return True

    def _range(self, supports: Sequence[Support]) -> tuple[Expr, Expr]:
        """By interval arithmetic, widened step by step where an entry's range moves with earlier ones."""
        low, high = np.inf, -np.inf
        has_rule = len(self.laws[self.place][1])
        count = self.sequences[self.place].shape[0] - len(supports) + has_rule
        for i, support in enumerate(supports):
            ends = Program(support.low, support.high)
            for turn in range(count if has_rule and i == len(supports) - 1 else 1):
                lows, highs = {}, {}
                for name, x in variables(*ends.outputs).items():
                    is_own = self.lags.get(name, (name,))[0] == self.name
                    lows[name], highs[name] = (np.full(x.shape, end) for end in ((low, high) if is_own else _ALL))
                (least, _), (_, most) = ends.bounds(lows, highs)
                wider = min(low, np.min(least)), max(high, np.max(most))
                if wider == (low, high):
                    break
                if turn >= MOST_WIDENINGS:
                    wider = -np.inf if wider[0] < low else low, np.inf if wider[1] > high else high
                low, high = wider
        return (MINUS_INFINITY if low == -np.inf else constant(low)), (INFINITY if high == np.inf else constant(high))

    def mean(self) -> Expr:
        return self._moments()[0]

    def variance(self) -> Expr:
        return self._moments()[1]

    def gaussian(self) -> Gaussian | None:
        """Of a short normal chain with known noise, which can then be treated as any other normal list."""
        if self.is_seen is not None or not all(law.gaussian() for law in self.inner_laws()):
            return None
        with suppress(Inapplicable):
            mean, cov = self._moments()
            has_density = cov.is_constant and all(x.lifted(x.law.variance()).value.all() for x in self.pieces())
            return Gaussian(mean, cov=cov) if has_density else None
        return None

    def _moments(self) -> tuple[Expr, Expr]:
        """If x = B x + c + noise, then x = (I - B)^-1 (c + noise)."""
        own = self.sequences[self.place]
        if len(self.sequences) == 1 and len(own.shape) == 1 and own.size <= MOST_UNROLLED and self.is_proper:
            pieces, direction = self.pieces(), fresh_variable(own.shape)
            means = concatenate([x.lifted(x.law.mean()) for x in pieces])
            noises = concatenate([x.lifted(x.law.variance()) for x in pieces])
            slopes = directional(means, [own], [direction])
            if degree(means, own.names) <= 1 and slopes.names <= direction.names and self.name not in noises.names:
                unit = np.eye(own.size)
                effects = np.linalg.inv(unit - evaluate(slopes, {direction.name: unit})).T
                offsets = substitute(means, {self.name: np.zeros(own.shape)})
                return matmul(constant(effects), offsets), matmul(constant(effects) * noises, constant(effects.T))
        raise Inapplicable(
            f"This needs all the moments of `{self.name}`, which are found only for a linear chain of up to"
            f" {MOST_UNROLLED} single numbers, with known coefficients. Use `map` or `mmse`."
        )

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        earlier = [x.name for x in self.sequences[: self.place] if x.name in values]
        if not (earlier and all(values[name] is self._drawn.get(name) for name in earlier)):
            self._drawn.clear()
            self._drawn.update(self._paths(rng, {name: values[name] for name in self.parents}, count))
        return self._drawn[self.name]

    def _paths(self, rng: np.random.Generator, values: Mapping[str, Array], count: int) -> dict[str, Array]:
        """Of every sequence that has no value yet."""
        paths = {x.name: np.zeros((count, *x.shape)) for x in self.sequences if x.name not in values}
        known, steps = {**values, **paths}, self.event_shape[0]
        head, rows = len(self.laws[0][0]), {}
        for x, feed in zip(self.holders, self.feeds, strict=True):
            if x.name in self.lags:
                name, lag = self.lags[x.name]
                rows[x.name] = np.moveaxis(known[name], -1 - len(x.shape), 0)[head - lag :]
            else:
                rows[x.name] = np.moveaxis(evaluate(feed, values), -1 - len(x.shape), 0)
        for k in range(steps):
            now = known if k < head else known | {name: column[k - head] for name, column in rows.items()}
            for x, (first, rule) in zip(self.sequences, self.laws, strict=True):
                if x.name in paths:
                    paths[x.name][:, k] = (first[k] if k < head else rule[0]).draw(rng, now, count, x.shape[1:])
        return paths


_ALL = (-np.inf, np.inf)


def step_terms(laws: Sequence[Distribution]) -> list[Expr]:
    """For each law of one sequence, a list that is the same for two of them only where all their steps agree.

    It has each step's log density. Normal steps may have none, so they give their means and variances.
    """
    pieces = [law.pieces() for law in laws if isinstance(law, Stepwise)]
    start = max((x.steps.stop for own in pieces for x in own if not x.law.is_proper), default=0)
    is_normal = any(x.law.gaussian() for own in pieces for x in own)

    def terms(x: Piece) -> Expr:
        if is_normal:
            mean, variance = x.law.mean(), broadcast(x.law.variance(), x.value.shape + x.law.event_shape)
            template = concatenate([broadcast(mean, x.value.shape), variance])
        else:
            template = broadcast(x.law.log_mass(x.value), x.draws)
        return rows_at(x.lifted(template), slice(max(start - x.steps.start, 0), None))

    return [concatenate([terms(x) for x in own if x.steps.stop > start]) for own in pieces]


def _row(feed: Expr, row: int, values: Mapping[str, Array]) -> Array:
    size = math.prod(feed.shape[1:])
    one = concatenate([entry(feed, row * size + i) for i in range(size)])
    return evaluate(reshape(one, feed.shape[1:]), values)


def _no_density(name: str, symbols: Sequence[Expr]) -> Expr:
    """It stands in a target for the methods that need none, and stops any other."""

    def refuse(*_: object) -> NoReturn:
        raise Inapplicable(
            f"Some steps of `{name}` have no noise, or a singular `cov`, so it has no density. That is possible only in"
            " a linear or a finite chain. Put an entry that is a formula of others under `let`."
        )

    return apply(Operation("no_density", refuse, pullback=refuse), tuple(symbols), ())
