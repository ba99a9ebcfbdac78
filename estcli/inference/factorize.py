"""Splitting a target into parts that can be solved apart: the connected components of its factor graph."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.arithmetic import chain
from estcli.graph.arrays import add_by_group, broadcast, stack
from estcli.graph.expr import Expr, constant, reshape, variable
from estcli.graph.structure import pick, substitute
from estcli.graph.sums import total
from estcli.inference.target import Factor, Target, Variable


def connected(names: Sequence[str], links: Iterable[Collection[str]]) -> list[list[str]]:
    """The names in groups, in their own order, such that those of each link lie in one group."""
    group = {name: {name} for name in names}
    for link in links:
        members = [name for name in link if name in group]
        if members and not group[members[0]].issuperset(members):
            merged = set[str]().union(*(group[name] for name in members))
            group.update(dict.fromkeys(merged, merged))
    found: dict[int, list[str]] = {}
    for name in names:
        found.setdefault(id(group[name]), []).append(name)
    return list(found.values())


def independent_blocks(target: Target, together: Iterable[Expr] = ()) -> list[Target]:
    """Targets over disjoint sets of the unknowns, whose sum is this one. The first has the factors that use none.

    The unknowns of each expression in `together`, such as a derived quantity, stay in one block.
    """
    links = [*map(_names_in, target.factors), *(x.names for x in together)]
    links += [x.distribution.names | {x.name} for x in target.unknowns]
    groups = connected([x.name for x in target.unknowns], links)
    if len(groups) < 2:
        return [target]
    place = {name: i for i, names in enumerate(groups) for name in names}
    factors: list[list[Factor]] = [[] for _ in groups]
    for factor in target.factors:
        factors[next((place[name] for name in _names_in(factor) if name in place), 0)].append(factor)
    return [
        Target(
            tuple(x for x in target.unknowns if place[x.name] == i),
            tuple(factors[i]),
            {name: value for name, value in target.start.items() if place.get(name) == i},
        )
        for i in range(len(groups))
    ]


def _names_in(factor: Factor) -> frozenset[str]:
    return factor.log_value.names | {factor.prior_of} if factor.prior_of else factor.log_value.names


class ByEntry(NamedTuple):
    """A target as sum(terms) plus the `rest`. Each term uses only its own entry of a list, and the rest uses none."""

    terms: Expr  # in the list's shape
    rest: tuple[Factor, ...]


def by_entry(target: Target, x: Variable) -> ByEntry | None:
    """None unless the entries of x are independent given the other unknowns, as the effects of groups are."""
    split = _rows_by_entry(target.factors, x)
    if split is None:
        return None
    terms = constant(np.zeros(x.symbol.size))
    for rows, entries in split.rows:
        is_in_order = np.array_equal(entries.ravel(), np.arange(terms.size))
        terms += reshape(rows, terms.shape) if is_in_order else add_by_group(rows, entries, terms.size)
    return ByEntry(reshape(terms, x.shape), tuple(split.rest))


def as_scalars(target: Target, x: Variable) -> tuple[Target, Expr] | None:
    """The target with an unknown for each entry of a list that `by_entry` takes, and the list in terms of those.

    `independent_blocks` can then part them. It takes time in proportion to the entries times the rows.
    """
    laws = [x.distribution.of_entry(x.shape, i) for i in range(x.symbol.size)]
    prior = next((factor for factor in target.factors if factor.prior_of == x.name), None)
    split = _rows_by_entry([factor for factor in target.factors if factor is not prior], x)
    if split is None or any(x.name in other.distribution.names for other in target.unknowns):
        return None
    scalars, factors, start = [], split.rest, {name: at for name, at in target.start.items() if name != x.name}
    for i, (index, law) in enumerate(zip(np.ndindex(x.shape), laws, strict=True)):
        if law is None:
            return None
        symbol = variable(f"{x.name}{list(index)}")
        scalars.append(replace(x, symbol=symbol, distribution=law))
        if prior is not None and prior.distribution is not None:
            factors.append(Factor(law.log_density(symbol), law, symbol, prior_of=symbol.name))
        elif prior is not None:
            factors.append(Factor(law.log_allowed(symbol), prior_of=symbol.name))
        for rows, entries in split.rows:  # they use this entry alone, so it may stand in every place
            chosen = pick(substitute(rows, {x.name: broadcast(symbol, x.shape)}), entries == i)
            factors += [Factor(total(chosen))] if chosen.size else []
        if x.name in target.start:
            start[symbol.name] = np.broadcast_to(target.start[x.name], x.shape)[index]
    place = target.unknowns.index(x)
    unknowns = (*target.unknowns[:place], *scalars, *target.unknowns[place + 1 :])
    return Target(unknowns, tuple(factors), start), reshape(stack([each.symbol for each in scalars]), x.shape)


class _Split(NamedTuple):
    rows: list[tuple[Expr, np.ndarray]]  # terms of a sum, with the entry that each uses
    rest: list[Factor]


def _rows_by_entry(factors: Iterable[Factor], x: Variable) -> _Split | None:
    split = _Split([], [])
    for factor in factors:
        if x.name not in _names_in(factor):
            split.rest.append(factor)
            continue
        rows = _rows(factor, x)
        entries = None if rows is None else entries_used(rows, x.symbol)
        if rows is None or entries is None:
            return None
        if (entries < 0).any():
            split.rest.append(Factor(total(pick(substitute(rows, {x.name: np.zeros(x.shape)}), entries < 0))))
            rows, entries = pick(rows, entries >= 0), entries[entries >= 0]
        split.rows.append((rows, entries))
    return split


def _rows(factor: Factor, x: Variable) -> Expr | None:
    """The factor's term for each draw, before they were summed."""
    if factor.distribution is None or factor.value is None:
        return x.distribution.log_allowed(x.symbol) if factor.prior_of == x.name else None
    draws = factor.value.shape[: len(factor.value.shape) - len(factor.distribution.event_shape)]
    rows = broadcast(factor.distribution.log_mass(factor.value), draws)
    return rows if factor.counts is None else chain(factor.counts, rows)
