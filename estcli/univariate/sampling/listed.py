"""Tables, single points and short lattices, whose every value is simply looked at."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from estcli.graph.expr import Array
from estcli.graph.program import Program
from estcli.univariate.forms.curve import Curve, Table
from estcli.univariate.sampling.cells import join, take

_SHORT = 300  # values that always cost less than a search
_LISTING_WORK = 3e5  # plain operations, for one problem


class Listing(NamedTuple):
    """Each problem's values of the form's variable: a rising row, padded with NaN."""

    curve: Curve
    points: np.ndarray

    def at(self, program: Program) -> list[Array]:
        return self.curve.at(program, np.arange(self.curve.count)[:, None], self.points, np.zeros(self.points.shape))

    def values(self) -> list[Array]:
        """The form's outputs, with f at -inf wherever it is undefined."""
        f, *others = self.at(self.curve.form.values)
        return [np.where(self.points == self.points, np.fmax(f, -np.inf), -np.inf), *others]

    @property
    def positions(self) -> np.ndarray:
        return self.curve.position(np.arange(self.curve.count)[:, None], self.points)


def is_short(curve: Curve) -> np.ndarray:
    if curve.table is not None:
        return np.ones(curve.count, bool)
    if curve.lattice is None:
        return ~(curve.low < curve.high)
    most = max(_SHORT, _LISTING_WORK / curve.form.cost) if curve.is_thorough else _SHORT
    return ~(curve.high - curve.low >= most)


def listing(curve: Curve) -> Listing:
    if curve.table is not None:
        points = np.sort(curve.table, 1)
        points[:, 1:][points[:, 1:] == points[:, :-1]] = np.nan
        return Listing(curve, np.sort(points, 1))
    longest = np.fmax.reduce(curve.high - curve.low, initial=0)
    points = curve.low[:, None] + np.arange(int(longest) + 1)
    return Listing(curve, np.where((points <= curve.high[:, None]) & np.isfinite(points), points, np.nan))


def groups_by_length(curve: Curve) -> Iterator[tuple[np.ndarray, Curve, bool]]:
    """The batch in chunks of one kind: the problems' numbers, their curve, and whether their ranges are short."""
    start = 0
    for chunk in curve.chunks():
        short = is_short(chunk)
        for chosen, kind in ((short, True), (~short, False)):
            if chosen.any():
                yield start + chosen.nonzero()[0], chunk if chosen.all() else chunk.take(chosen), kind
        start += chunk.count


def by_length(curve: Curve, of_short: Callable[[Listing], Table], of_long: Callable[[Curve], Table]) -> Table:
    """Arrays over the problems, each solved by the method that suits its range."""
    if not curve.count:
        return of_short(listing(curve))
    groups = list(groups_by_length(curve))
    parts = [of_short(listing(own)) if short else of_long(own) for _, own, short in groups]
    if len(parts) == 1:
        return parts[0]
    return take(join(parts), np.argsort(np.concatenate([numbers for numbers, _, _ in groups])))
