"""Observations at which to try a formula: spread over the range, at its ends, and on each side of each breakpoint."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.expr import Array
from estcli.inference.target import Variable, ancestors_first, support_box
from estcli.model.model import Model
from estcli.numerics.roots import find_boundaries
from estcli.solvers.derive.settings import Data, Setting

DRAWN, MOST_NUMBERS = 400, 2_000_000  # data sets from each model, and numbers in them all
FEW = 12  # values of one discrete observation that are all tried
BESIDE = 1e-4  # of the way between two data sets: how close to a breakpoint or an end a formula is tried
STRETCHES = (4, 30, 1000)  # of the data about their centre, to reach pieces that draws seldom do


def _drawn(model: Model, setting: Setting, rng: np.random.Generator, count: int) -> dict[str, Array]:
    """An unknown with an improper prior takes moderate values within its support."""
    values: dict[str, Array] = {}
    for x in ancestors_first(model.unknowns + model.observed):
        shape = setting.shapes[x.name]
        if x.distribution.is_proper:
            values[x.name] = x.distribution.draw(rng, values, count, shape)
            continue
        low, high = (ends[x.name] for ends in support_box(model.unknowns))
        share, distance = rng.random((count, *shape)), np.exp(rng.standard_normal((count, *shape)))
        distance *= 10 if x.distribution.support.is_discrete else 1
        free = np.where(np.isfinite(high), high - distance, np.where(share < 0.5, -distance, distance))
        drawn = np.where(
            np.isfinite(high - low), low + share * (high - low), np.where(np.isfinite(low), low + distance, free)
        )
        values[x.name] = np.round(drawn) if x.distribution.support.is_discrete else drawn
    is_legal = np.all([np.isfinite(column).reshape(count, -1).all(axis=1) for column in values.values()], axis=0)
    return {name: column[is_legal] for name, column in values.items()}


def row_of(batch: Data, i: int) -> Data:
    return {name: np.asarray(values[i]) for name, values in batch.items()}


def key_of(data: Data) -> bytes:
    return b"".join(value.tobytes() for value in data.values())


class Observations:
    """Those of one setting. `pool` is a batch of data sets drawn from its models, in the order of their totals."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.observed = setting, setting.observed
        size = sum(int(np.prod(setting.shapes[y.name])) for y in self.observed)
        rng, count = np.random.default_rng(0), int(np.clip(MOST_NUMBERS // max(size, 1), FEW, DRAWN))
        self.draws = [_drawn(model, setting, rng, count) for model in setting.models]
        pool = {y.name: np.concatenate([batch[y.name] for batch in self.draws]) for y in self.observed}
        totals = (
            sum(column.reshape(len(column), -1).sum(axis=1) for column in pool.values())
            if all(map(len, pool.values()))
            else []
        )
        if not np.size(totals):
            raise NotConverged("No data could be drawn from this model, so no formula could be checked.")
        self.pool = {name: column[np.argsort(totals, kind="stable")] for name, column in pool.items()}
        self.count = int(np.size(totals))

    def _is_discrete(self, y: Variable) -> bool:
        return y.distribution.support.is_discrete

    @cached_property
    def _ends(self) -> dict[str, tuple[float, float]]:
        boxes = [support_box(model.unknowns + model.observed) for model in self.setting.models]
        return {
            y.name: (min(np.min(low[y.name]) for low, _ in boxes), max(np.max(high[y.name]) for _, high in boxes))
            for y in self.observed
        }

    def spread(self, count: int) -> list[Data]:
        """From the least drawn to the greatest, in short numbers. All the values of a count that has few."""
        rows = np.linspace(0, self.count - 1, count).round().astype(int)
        if all(self._is_discrete(y) and not y.shape for y in self.observed):
            firsts = np.unique(np.stack(list(self.pool.values()), axis=1), axis=0, return_index=True)[1]
            places = np.linspace(0, len(firsts) - 1, min(len(firsts), max(count, FEW if len(firsts) <= FEW else 0)))
            rows = firsts[places.round().astype(int)] if len(firsts) <= FEW else np.union1d(rows, firsts[:3])
        batch = {y.name: self._rounded(y, self.pool[y.name][rows]) for y in self.observed}
        return list({key_of(data): data for data in (row_of(batch, i) for i in range(len(rows)))}.values())

    def _rounded(self, y: Variable, values: np.ndarray) -> np.ndarray:
        """To three digits of the value and of the data's spread, unless that would reach an end of the range."""
        if self._is_discrete(y) or y.distribution.support.is_simplex:
            return values
        spread = np.subtract(*np.quantile(self.pool[y.name], [0.75, 0.25]))
        if values.ndim > 1:
            spread = np.minimum(spread, np.ptp(values, axis=-1, keepdims=True))
        scale = 10.0 ** (2 - np.floor(np.log10(np.minimum(np.abs(values), spread))))
        short = np.where(scale >= 1, np.round(values * scale) / scale, np.round(values * scale) * np.round(1 / scale))
        low, high = self._ends[y.name]
        return np.where((low < short) & (short < high), short, values)

    def likeliest(self) -> list[Data]:
        """Those that a user is likeliest to put in a formula: the middle one, and the spec's own if it is plain."""
        seen = self.setting.models[0].observation or {}
        is_plain = all(seen_y.counts is None and not seen_y.is_censored for seen_y in seen.values())
        fits = all(seen_y.values.shape == self.setting.shapes[name] for name, seen_y in seen.items())
        written = [{y.name: seen[y.name].values for y in self.observed}] if seen and is_plain and fits else []
        return [row_of(self.pool, self.count // 2), *written]

    def at_ends(self) -> list[Data]:
        """Every draw at a finite end of its range. Continuous ones are close to it, and each at its own distance."""
        found: list[Data] = []
        middle = row_of(self.pool, self.count // 2)
        for side in (0, 1):
            data = dict(middle)
            for y in self.observed:
                end = self._ends[y.name][side]
                if np.isfinite(end) and not y.labels:
                    data[y.name] = end + (middle[y.name] - end) * (0 if self._is_discrete(y) else 10 * BESIDE)
            if key_of(data) != key_of(middle):
                found.append({name: np.asarray(value) for name, value in data.items()})
        return found

    @cached_property
    def _wide(self) -> Data:
        """The pool, then copies of it that are stretched, within the range."""
        wide = {}
        for y in self.observed:
            drawn_y = self.pool[y.name]
            centre = np.median(drawn_y)
            copies = [drawn_y]
            for stretch in STRETCHES:
                is_movable = not self._is_discrete(y) or (
                    y.distribution.support.values is None and not (drawn_y % 1).any()
                )
                moved = np.round(centre) if self._is_discrete(y) else centre
                copies.append(
                    np.clip(moved + (drawn_y - moved) * stretch, *self._ends[y.name]) if is_movable else drawn_y
                )
            wide[y.name] = np.concatenate(copies)
        return wide

    def beside(self, zero: Callable[[Data], Array]) -> list[Data]:
        """On each side of a place where this function of a batch of data changes sign."""
        values = np.broadcast_to(zero(self._wide), self.count * (1 + len(STRETCHES)))
        is_seen = np.sign(values[: self.count])
        if (is_seen > 0).any() and (is_seen < 0).any():
            values = values[: self.count]
        groups = [np.flatnonzero(np.sign(values) == sign) for sign in (-1, 1, 0)]
        nearest = [row_of(self._wide, rows[np.argmin(np.abs(values[rows]))]) for rows in groups if rows.size]
        is_discrete = any(map(self._is_discrete, self.observed))
        if not (groups[0].size and groups[1].size) or (is_discrete and len(self.observed) > 1):
            return nearest if is_discrete else []
        if is_discrete and (
            self.observed[0].distribution.support.values is not None or (self.pool[self.observed[0].name] % 1).any()
        ):
            return nearest
        start, stop = nearest[:2]
        if not is_discrete:  # typical data sets, since the nearest may be too close together to step between
            start, stop = (
                row_of(self._wide, rows[len(rows) // 2]) if len(values) == self.count else near
                for rows, near in zip(groups, (start, stop), strict=False)
            )

        def along(shares: np.ndarray) -> Data:
            batch = {name: start[name] + np.multiply.outer(shares, stop[name] - start[name]) for name in start}
            return {name: np.round(column) if is_discrete else column for name, column in batch.items()}

        def is_below(shares: np.ndarray, _: np.ndarray) -> np.ndarray:
            return np.broadcast_to(zero(along(shares)) < 0, shares.shape)

        before, after = find_boundaries(is_below, np.zeros(1), np.ones(1), BESIDE / 100, sections=32)
        step = 0 if is_discrete else BESIDE * min(after[0], 1 - before[0])
        sides = along(np.array([before[0] - step, after[0] + step]))
        return [row_of(sides, 0), row_of(sides, 1), *nearest[2:] * is_discrete]
