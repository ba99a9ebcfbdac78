"""Variables whose lists fall into independent groups, as one small model for each kind of group."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estcli.graph.arrays import broadcast, flatten
from estcli.graph.expr import Expr, variable
from estcli.inference.groups.terms import Entangled, Restriction, as_coordinate, as_term, fingerprints
from estcli.inference.target import Variable

MOST_KINDS = 16  # each takes an average of its own

Kinds = list[tuple[int, Sequence[Variable]]]  # how many groups are alike, and the variables of one


def kinds_of_groups(variables: Sequence[Variable]) -> Kinds:
    """Where the groups are of many kinds, or can't be told apart, all the variables are one."""
    try:
        return _kinds(variables)
    except Entangled:
        return [(1, variables)]


def _kinds(variables: Sequence[Variable]) -> Kinds:
    if any(x.distribution.is_sequence for x in variables):
        raise Entangled
    lists = [flatten(broadcast(x.distribution.log_density(x.symbol), _draws(x))) for x in variables]
    groups = _groups(variables, lists)  # of each variable's entries
    ranks = {name: _ranks(of_entries) for name, of_entries in groups.items()}
    codes = np.zeros(1 + max(of_entries.max() for of_entries in groups.values()), np.uint64)
    for x, rows in zip(variables, lists, strict=True):
        np.add.at(codes, groups[x.name][:: math.prod(x.distribution.event_shape)], fingerprints(rows, ranks))
    _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
    if len(codes) == 1 or len(firsts) > MOST_KINDS:
        raise Entangled
    return [
        (int(count), _only(variables, {name: np.flatnonzero(own == first) for name, own in groups.items()}, ranks))
        for first, count in zip(firsts, counts, strict=True)
    ]


def _draws(x: Variable) -> tuple[int, ...]:
    return x.shape[: len(x.shape) - len(x.distribution.event_shape)]


def _groups(variables: Sequence[Variable], lists: Sequence[Expr]) -> dict[str, np.ndarray]:
    """The connected components of the graph that joins each draw's term to the units that it uses."""
    from scipy.sparse import coo_array, csgraph

    coordinates = [as_coordinate(x.symbol, None, lists) for x in variables]
    starts = dict(zip((x.name for x in variables), np.cumsum([0, *(x.units for x in coordinates)]), strict=False))
    links, size = [], sum(x.units for x in coordinates)
    for x, rows in zip(variables, lists, strict=True):
        units = as_term(rows, coordinates).units
        if x.name not in units:
            raise Entangled
        own = starts[x.name] + units[x.name]
        links += [np.array([own, starts[name] + used])[:, used >= 0] for name, used in units.items()]
    ends = np.hstack(links)
    _, labels = csgraph.connected_components(coo_array((np.ones(ends.shape[1]), tuple(ends)), (size, size)), False)
    return {x.name: labels[starts[x.name] : starts[x.name] + x.units].repeat(x.width) for x in coordinates}


def _ranks(groups: np.ndarray) -> np.ndarray:
    """The place of each entry among those of its group."""
    order, ranks = np.argsort(groups, kind="stable"), np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _only(variables: Sequence[Variable], places: dict[str, np.ndarray], ranks: dict[str, np.ndarray]) -> list[Variable]:
    """The variables cut down to these entries."""
    kept, symbols = [x for x in variables if places[x.name].size], {}
    for x in kept:
        event = x.distribution.event_shape
        count = places[x.name].size // math.prod(event)
        symbols[x.name] = variable(x.name, (count, *event) if count > 1 else event)
    restriction = Restriction({name: (symbol, ranks[name]) for name, symbol in symbols.items()})

    def cut(x: Variable) -> Variable:
        law, own = x.distribution, places[x.name].reshape(symbols[x.name].shape)
        if law.shape != law.event_shape and law.of_entry(x.shape, 0) is not None:
            law = law.rebuilt(lambda held: restriction(broadcast(held, x.shape), own) if held.shape else held)
        elif law.shape != law.event_shape or not law.names.isdisjoint(ranks):
            raise Entangled
        return replace(x, symbol=symbols[x.name], distribution=law)

    return list(map(cut, kept))
