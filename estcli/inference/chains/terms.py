"""A target's factors as terms that each use a few neighbouring steps of some sequences."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Distribution
from estcli.distributions.stepwise import Stepwise
from estcli.graph.arithmetic import where
from estcli.graph.arrays import broadcast, concatenate, rearrange, stack
from estcli.graph.expr import Expr, Shape, reshape, variable
from estcli.graph.rows import MOST_FORMS, Feeds, Form, NoTemplate, by_rows, forms_of, like_first, rows_at
from estcli.graph.structure import substitute
from estcli.inference.target import Factor, Variable

MOST_LAG = 60  # steps that one term may reach back


class Slot(NamedTuple):
    """One number of the window that a term sees: a component of the unknowns, so many steps ago."""

    lag: int
    component: int

    @property
    def symbol(self) -> Expr:
        return variable(f"#{self.component}@{self.lag}")


class Term(NamedTuple):
    """Templates in the slots' symbols, for rows of a list that lie at these distinct, rising steps."""

    rows: np.ndarray
    steps: np.ndarray
    templates: list[Expr]
    feeds: dict[Expr, Expr]
    slots: list[Slot]

    def over(self, run: range, template: Expr) -> Expr:
        """[step of the run, or 1, *shape], with 0 at the steps where the term isn't."""
        rows = by_rows(template, self.feeds)
        start, stop = np.searchsorted(self.steps, [run.start, run.stop]).tolist()
        if stop - start == len(run):
            return rows if rows.shape[0] in (1, len(run)) else rows_at(rows, slice(start, stop))
        wanted = np.arange(run.start, run.stop)
        places = np.minimum(np.searchsorted(self.steps, wanted), len(self.steps) - 1)
        is_there = (self.steps[places] == wanted).reshape(-1, *[1] * len(template.shape))
        return where(1.0 * is_there, rows if rows.shape[0] == 1 else rows_at(rows, places), 0)

    def is_in(self, run: range) -> bool:
        return bool(np.diff(np.searchsorted(self.steps, [run.start, run.stop]))[0])


class Draws(NamedTuple):
    """Draws of one law. With `feeds`, the law and the value are templates of the first axis."""

    law: Distribution
    value: Expr
    feeds: Feeds | None
    shape: Shape
    rows: np.ndarray  # flat, and repeated as often as each was seen
    steps: range | None  # along the first axis, if it has them

    def lifted(self, x: Expr, inner: Shape) -> Expr:
        """A list over the draws, from a formula of the law and the shape that one draw gives it."""
        rows = x if self.feeds is None else by_rows(broadcast(x, self.shape[1:] + inner), self.feeds)
        return broadcast(rows, self.shape + inner)


class Window:
    """The unknowns of a chain: `sequences`, and `constants` that every step may use. Their entries are components."""

    def __init__(self, sequences: Sequence[Variable], constants: Sequence[Variable] = ()) -> None:
        self.sequences, self.constants, self.count = sequences, constants, sequences[0].shape[0]
        self.unknowns = (*sequences, *constants)
        sizes = [x.symbol.size // self.count for x in sequences] + [x.symbol.size for x in constants]
        ends = np.cumsum([0, *sizes]).tolist()
        self.components = {x.name: range(ends[i], ends[i + 1]) for i, x in enumerate(self.unknowns)}
        self.names, self.size, self.moving = frozenset(self.components), ends[-1], ends[len(sequences)]

    def draws_of(self, factor: Factor) -> Iterator[Draws]:
        law, value = factor.distribution, factor.value
        if law is None or value is None:
            raise NoTemplate
        if isinstance(law, Stepwise):
            for piece in law.pieces(value):
                shape = (len(piece.steps), *piece.draws)
                seen = law.is_seen
                rows = np.arange(math.prod(shape)) if seen is None else np.flatnonzero(seen[piece.rows])
                steps = piece.steps if value.shape[0] == self.count else None
                yield Draws(piece.law, piece.value, piece.feeds, shape, rows, steps)
            return
        shape = value.shape[: len(value.shape) - len(law.event_shape)]
        rows = np.arange(math.prod(shape))
        if factor.counts is not None:
            if factor.counts.max() > MOST_FORMS:
                raise NoTemplate
            rows = rows.repeat(np.broadcast_to(factor.counts, shape).ravel().astype(int))
        yield Draws(law, value, None, shape, rows, range(self.count) if shape[:1] == (self.count,) else None)

    def terms_of_draws(
        self, draws: Draws, formulas: Sequence[tuple[Expr, Shape]], *, is_first: bool = False
    ) -> list[Term]:
        """A draw lies at its own step if it can, so that a filter knows when it was seen."""
        if not len(draws.rows):
            return []
        lists = [draws.lifted(*formula) for formula in formulas]
        return self._terms(lists, draws.shape, draws.rows, None if is_first else draws.steps, 0 if is_first else None)

    def terms_of(self, quantity: Expr) -> list[Term]:
        """Each entry lies at its own step, or else at the last that it uses."""
        steps = range(self.count) if quantity.shape[:1] == (self.count,) else None
        return self._terms([quantity], quantity.shape, np.arange(quantity.size), steps, self.count - 1)

    def _terms(
        self, lists: Sequence[Expr], shape: Shape, rows: np.ndarray, steps: range | None, free_step: int | None
    ) -> list[Term]:
        """Rows that have no step and use no sequence lie at `free_step`, or else are spread over the steps."""
        terms: list[Term] = []
        each = math.prod(shape[1:])
        columns = [rows[rows % each == i] for i in range(each)] if steps and 1 < each <= MOST_FORMS else [rows]
        for form in (form for some in columns if len(some) for form in forms_of(lists, shape, some, self.names)):
            read, components = self._reads(form)
            is_moving = components[0] < self.moving
            own = None if steps is None else steps.start + form.rows // each
            if is_moving.any():
                latest, earliest = read[is_moving].max(0), read[is_moving].min(0)
                is_own = own is not None and ((latest <= own) & (own - earliest <= MOST_LAG)).all()
                at = own if own is not None and is_own else latest
            elif own is None:
                at = form.rows * self.count // math.prod(shape) if free_step is None else 0 * form.rows + free_step
            else:
                at = own
            lags = np.where(is_moving[:, None], at - read, 0)
            if lags.max(initial=0) > MOST_LAG:
                raise NoTemplate
            patterns = lags.T * self.size + components
            for chosen in _alike_at_distinct_steps(patterns, at):
                terms.append(self._term(form, chosen, at, patterns[chosen[0]]))
                if len(terms) > MOST_FORMS:
                    raise NoTemplate
        return terms

    def _reads(self, form: Form) -> tuple[np.ndarray, np.ndarray]:
        """Of each entry that the templates use: its step as [read, row], and its component as [row, read]."""
        steps, components = [np.zeros((0, len(form.rows)), int)], [np.zeros((0, len(form.rows)), int)]
        for name, places in form.reads.values():
            flat, own = places.reshape(len(places), -1).T, self.components[name]
            step, entry = np.divmod(np.broadcast_to(flat, (len(flat), len(form.rows))), len(own))
            steps.append(step)
            components.append(entry + own.start)
        return np.concatenate(steps), np.concatenate(components).T

    def _term(self, form: Form, chosen: np.ndarray, steps: np.ndarray, pattern: np.ndarray) -> Term:
        slots = [Slot(*divmod(code, self.size)) for code in pattern.tolist()]
        symbols, values, start = {slot: slot.symbol for slot in slots}, {}, 0
        for holder in form.reads:
            values[holder.name] = reshape(stack([symbols[x] for x in slots[start : start + holder.size]]), holder.shape)
            start += holder.size
        is_all = len(chosen) == len(steps) and bool((chosen[1:] > chosen[:-1]).all())
        feeds = {x: rows if is_all else rows_at(rows, chosen) for x, rows in form.feeds.items()}
        templates = [substitute(template, values) for template in form.templates]
        return Term(form.rows[chosen], steps[chosen], templates, feeds, sorted(symbols))

    def runs(self, terms: Sequence[Term]) -> list[range]:
        """The first steps, which have terms of their own, and the rest, which may then share their matrices."""
        lone = [int(term.steps[0]) for term in terms if len(term.steps) == 1 and term.steps[0] <= MOST_LAG]
        head = 1 + max(lone, default=-1)
        return [run for run in (range(head), range(head, self.count)) if run]


def _alike_at_distinct_steps(patterns: np.ndarray, steps: np.ndarray) -> Iterator[np.ndarray]:
    """The rows in sets that have one pattern, each in the order of its steps, of which none comes twice."""
    if (steps[1:] > steps[:-1]).all() and (patterns == patterns[0]).all():
        yield np.arange(len(steps))
        return
    left = np.argsort(steps, kind="stable")
    while len(left):
        places = np.flatnonzero(like_first(patterns[left]))
        places = places[np.diff(steps[left[places]], prepend=-1) > 0]
        yield left[places]
        left = np.delete(left, places)


def in_order(terms: Sequence[Term], parts: Sequence[Expr], shape: Shape) -> Expr:
    """A list from its terms' rows. Each part is [row, ...], and its later axes follow `shape`."""
    inner, rows = parts[0].shape[1:], np.concatenate([term.rows for term in terms])
    whole = parts[0] if len(parts) == 1 else reshape(concatenate(parts), (len(rows), *inner))
    if not (rows[1:] > rows[:-1]).all():
        order = np.empty_like(rows)
        order[rows] = np.arange(len(rows))
        whole = rearrange(whole, lambda v: v[order])
    return reshape(whole, shape + inner)
