"""Maximising a target's independent blocks apart, so that a lone unknown has the proof that one variable allows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from estcli.errors import Failure, NoAnswer
from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr
from estcli.graph.structure import entry, substitute
from estcli.inference.factorize import as_scalars, independent_blocks
from estcli.inference.optimize.centred import maximize_centred
from estcli.inference.optimize.maxima import MOST_TIES, Maxima, lexicographic_order
from estcli.inference.optimize.objective import Objective
from estcli.inference.target import Target
from estcli.inference.transforms import Layout
from estcli.method import joined

MOST_SCALARS = 64  # entries of a list that are worth a search each
# A sum has the first of these that any term has. None stands for a search that didn't converge.
PRECEDENCE = ("impossible_observation", "unbounded", "not_attained", None, "not_identified")


class Blocks:
    """`lists` gives each list whose entries became unknowns of their own. The components keep their order."""

    def __init__(self, objective: Objective, whole: Target, targets: list[Target], lists: dict[str, Expr]) -> None:
        self.objective, self.targets, self.lists = objective, targets, lists
        self.layouts = [Layout([x.symbol for x in target.unknowns]) for target in targets]
        every = Layout([x.symbol for x in whole.unknowns])
        self.places = [every.places(layout.symbols) for layout in self.layouts]

    @staticmethod
    def of(objective: Objective) -> Blocks | None:
        """None if it doesn't split, or is concave, which is a proof already."""
        whole, lists = objective.target, {}
        if objective.is_concave and not objective.discrete:
            return None
        for block in independent_blocks(whole):
            x, *others = block.unknowns
            is_lone_list = not others and 1 < x.symbol.size <= MOST_SCALARS and not x.distribution.event_shape
            split = as_scalars(whole, x) if is_lone_list else None
            if split is not None:
                whole, lists[x.name] = split
        targets = independent_blocks(whole)
        return Blocks(objective, whole, targets, lists) if len(targets) > 1 else None

    def maximize(self, maximize: Callable[[Target], Maxima]) -> Maxima:
        found, failures = [], list[Failure]()
        for target in self.targets:
            try:
                found.append(_without_plateau(maximize(target), target))
            except Failure as failure:
                failures.append(failure)
        if failures:
            raise min(failures, key=lambda x: PRECEDENCE.index(x.reason if isinstance(x, NoAnswer) else None))
        layouts, objective = self.layouts, self.objective
        ties = [[layout.pack(point) for point in maxima.points] for layout, maxima in zip(layouts, found, strict=True)]
        points = np.array([self._joined(parts) for parts in itertools.islice(itertools.product(*ties), MOST_TIES)])
        error = self._joined([layout.pack(maxima.error) for layout, maxima in zip(layouts, found, strict=True)])
        points = points[lexicographic_order(points, error[None])]
        notes = [note for maxima in found for note in maxima.notes]
        if math.prod(map(len, ties)) > MOST_TIES:
            notes.append("There may be more ties than those listed.")
        return Maxima(
            points=[objective.point(point) for point in points],
            error=objective.point(error),
            log_value=sum(maxima.log_value for maxima in found),
            method=joined("; ", [maxima.method for maxima in found]),
            notes=list(dict.fromkeys(notes)),
            on_boundary=any(maxima.on_boundary for maxima in found),
            unbounded=any(maxima.unbounded for maxima in found),
            covariance_root=self._covariance_root(found),
            extent=partial(self._extent, found, points[0]),
        )

    def _joined(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts)[np.argsort(np.concatenate(self.places))]

    def _covariance_root(self, found: list[Maxima]) -> np.ndarray | None:
        root = np.zeros((self.objective.unknowns.size,) * 2)
        for places, maxima in zip(self.places, found, strict=True):
            block = np.full((places.size, 1), np.nan) if maxima.covariance_root is None else maxima.covariance_root
            root[np.ix_(places, places[: block.shape[1]])] = block
        root[np.isnan(root).any(1)] = np.nan
        return root if self.objective.size else None

    def _extent(self, found: list[Maxima], best: np.ndarray, quantities: Expr, depth: float) -> np.ndarray:
        """Each block has its own quantities' intervals. Those that mix blocks need a search of them together."""
        size, split = best.size, substitute(quantities, self.lists)
        derived = {i: entry(split, i) for i in range(size, quantities.size)}
        ends = np.full((quantities.size, 2), np.nan)
        for places, layout, maxima in zip(self.places, self.layouts, found, strict=True):
            rows = [i for i, x in derived.items() if x.names <= layout.slices.keys()]
            assert maxima.extent is not None
            ends[[*places, *rows]] = maxima.extent(concatenate([*layout.symbols, *map(derived.pop, rows)]), depth)
        if derived:
            target = replace(self.objective.target, start=self.objective.point(best))
            try:
                together = maximize_centred(Objective(target)).extent
            except Failure:
                return ends
            assert together is not None
            ends[list(derived)] = together(quantities, depth)[list(derived)]
        return ends


def _without_plateau(maxima: Maxima, target: Target) -> Maxima:
    """A result has one field for a plateau, which among several unknowns wouldn't say whose it is."""
    if maxima.plateau is None:
        return maxima
    low, high = maxima.plateau
    raise NoAnswer(
        "not_identified",
        f"{target.subject} is at its maximum for every `{target.unknowns[0].name}` from {low:.6g} to {high:.6g}, so the"
        " data don't determine it. Fix it, or give a prior that isn't flat and use `map` or `mmse`.",
    )
