"""Readings against a covariate, with the fitted curve and its band, and their residuals below."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from types import EllipsisType

import numpy as np

from estcli.errors import Invalid
from estcli.graph.arrays import broadcast
from estcli.graph.expr import Array, Expr
from estcli.graph.program import evaluate
from estcli.picture import Kind, Picture, Series
from estcli.solvers.goodness.readings import reading_weights
from estcli.solvers.goodness.residuals import residuals_of
from estcli.solvers.pictures.covariates import Covariate, Design

GRID, FINE_GRID = 121, 1500
ROUGH = 0.02  # of a curve's range: where the first grid would miss it by more, the second is used
MOST_GROUPS, MOST_CATEGORIES, MOST_PANELS = 6, 30, 3
MOST_IN_ORDER = 100  # rows with no covariate that are drawn by their position
FEW_VALUES = 3  # of a number that may stand for a group, as a dummy variable does
WIDE = 100  # the ratio of a covariate's ends, from which its axis may be logarithmic
FEWEST_IN_A_BIN, MOST_BINS, MOST_ERROR_BARS = 10, 12, 60


class Regression:
    def __init__(self, design: Design) -> None:
        self.design, self.fit, self.y, self.rows = design, design.fit, design.y, design.rows
        found = residuals_of(self.y, self.fit.model, self.fit.values, np.random.default_rng(self.fit.options.seed))
        self.observed, self.fitted, self.residuals = (x[self.rows] for x in (design.seen.values, *found))
        self.y_label, self.trials = self.y.name, np.ones(len(self.rows))
        self.weights = reading_weights(self.y, design.seen)[self.rows]
        law = self.y.distribution.given(design.values)
        if len(self.y.shape) > 1 or law.event_shape:
            return
        self.fitted = design.centre(law, self.y.shape[0]).value[self.rows]
        if self.y.labels:
            first = min(self.y.labels)
            self.observed, self.y_label = 1.0 * (self.observed == first), f"{self.y.name} is {self.y.labels[first]}"
        elif law.log_saturated(self.y.symbol) is not None and (self.y.distribution.support.high.is_constant):
            trials = np.broadcast_to(law.support.high.value, self.y.shape)[self.rows]
            if np.isfinite(trials).all() and trials.max() > 1:
                self.trials, self.y_label = np.maximum(trials, 1), f"{self.y.name}, as a share of the trials"
                self.observed, self.fitted = self.observed / self.trials, self.fitted / self.trials

    def pictures(self, asked: Covariate | None) -> list[Picture]:
        design = self.design
        if (asked and asked.name not in design.covariates) or not design.is_by_row():
            return self._by_rows(asked.take(self.rows) if asked else None)
        used = [x for x in design.covariates.values() if self._moves_the_curve(x)]
        numbers = sorted((x for x in used if self._is_a_scale(x)), key=lambda x: -len(x.levels))
        categories = [x for x in used if len(x.levels) <= MOST_CATEGORIES and not self._is_a_scale(x)]
        numbers = [x for x in numbers if len(used) == 1 or not self._is_an_exposure(x)]
        chosen = [design.covariates[asked.name]] if asked else numbers[:MOST_PANELS] or categories[:MOST_PANELS]
        if not chosen:
            return self._by_rows(None)
        found = [self._against(x, [other for other in used if other is not x]) for x in chosen]
        return found + ([] if asked or len(chosen) == 1 else [self._of_column(None, True, self.y_label, ...)])

    def _height(self, settings: dict[str, Array], count: int) -> Expr:
        law = self.design.law_at(settings, count)
        centre = self.design.centre(law, count)
        return centre / broadcast(law.support.high, (count,)) if self.trials.max() > 1 else centre

    def _at_rows(self, changes: dict[str, Array]) -> np.ndarray:
        settings = {name: x.values for name, x in self.design.covariates.items()} | changes
        return np.asarray(evaluate(self._height(settings, len(self.rows)), self.design.values))

    def _moves_the_curve(self, x: Covariate) -> bool:
        """Unlike an error bar, or the group of a random effect."""
        return not np.allclose(self._at_rows({x.name: x.typical}), self._at_rows({}), rtol=1e-9, atol=0)

    def _is_an_exposure(self, x: Covariate) -> bool:
        """Whether a count's mean is merely proportional to it."""
        is_count = self.y.distribution.support.is_discrete and x.levels[0] >= 0
        return is_count and np.allclose(2 * self._at_rows({x.name: x.values / 2}), self._at_rows({}))

    def _is_a_scale(self, x: Covariate) -> bool:
        """Whether the law takes values between its own, as it doesn't those of numbered groups."""
        if x.labels or len(x.levels) < FEW_VALUES:
            return False
        with suppress(Invalid):
            self._height({x.name: (x.levels[0] + x.levels[1] * math.pi) / (1 + math.pi)}, 2)
            return True
        return False

    def _against(self, x: Covariate, others: list[Covariate]) -> Picture:
        """A curve for each level of one other covariate that has few. The rest are held, and the readings adjusted."""
        groups = [other for other in others if len(other.levels) <= (MOST_GROUPS if other.labels else FEW_VALUES)]
        by, is_scale = groups[0] if groups else None, self._is_a_scale(x)
        held = [other for other in others if other is not by]
        observed, y_label = self._adjusted(held)
        is_log = is_scale and _is_logarithmic(x.levels)
        grid = self._grid(x, is_log) if is_scale else x.levels
        has_names = not is_scale and len(grid) <= MOST_CATEGORIES
        places = (x.values[:, None] == grid).argmax(1) + 0.0 if has_names else x.values
        series, below, levels = list[Series](), list[Series](), by.levels if by else [0.0]
        for i, level in enumerate(levels):
            is_in = by.values == level if by else np.ones(len(places), bool)
            label = f"{by.name} = {by.text(level)}" if by else "observed"
            along = grid
            if has_names:  # side by side, with the readings scattered a little
                along = np.arange(len(grid)) + 0.7 * ((i + 0.5) / len(levels) - 0.5)
                scatter = np.random.default_rng(0).uniform(-0.15, 0.15, len(places)) / len(levels)
                places = np.where(is_in, places + along[0] + scatter, places)
            height = self._height({x.name: grid} | ({by.name: level} if by else {}), len(grid))
            curve = self.fit.curve(self.fit.label, along, height, self.design.has_band, label if by else None)
            if has_names:
                curve = [curve[0]._replace(kind="levels"), *map(_as_intervals, curve[1:])]
            series += [*self._readings(label, places, observed, is_in, may_bin=is_scale), *curve]
            below.append(Series(label, places[is_in], self.residuals[is_in], "points"))
        title = f"Fit to {self.y.name}" + ", at " * bool(held)
        title += ", ".join(
            [f"{other.name} = {other.text(other.typical)}" for other in held[:4]] + ["..."] * (len(held) > 4)
        )
        categories = list(map(x.text, grid)) if has_names else []
        picture = Picture(title, x.axis_label, y_label, series, categories=categories, is_log_x=is_log)
        return _with_residuals(picture, below)

    def _adjusted(self, held: list[Covariate]) -> tuple[np.ndarray, str]:
        """Partial residuals: each reading moves as its mean would. A positive one is scaled; a bounded one stays."""
        support = self.y.distribution.support
        if not held or not support.high.equals(np.inf):
            return self.observed, self.y_label
        own, there = self._at_rows({}), self._at_rows({x.name: x.typical for x in held})
        moved = self.observed * there / own if support.low.equals(0) else self.observed + there - own
        return moved, f"{self.y_label}, adjusted"

    def _grid(self, x: Covariate, is_log: bool) -> np.ndarray:
        spaced = np.geomspace if is_log else np.linspace
        coarse, fine = (spaced(x.levels[0], x.levels[-1], count) for count in (GRID, FINE_GRID))
        rough, smooth = (
            evaluate(self._height({x.name: grid}, len(grid)), self.design.values) for grid in (coarse, fine)
        )
        return fine if np.abs(np.interp(fine, coarse, rough) - smooth).max() > ROUGH * np.ptp(smooth) else coarse

    def _readings(self, label: str, x: np.ndarray, y: np.ndarray, is_in: np.ndarray, may_bin: bool) -> Iterator[Series]:
        """With their error bars if those are known, and outcomes of 0 or 1 with their shares in bins."""
        seen, normal = self.design.seen, None if self.y.distribution.event_shape else self.y.distribution.gaussian()
        low, high = (end[self.rows] if end is not None else y for end in (seen.at_least, seen.at_most))
        is_exact = is_in & (low == high).reshape(len(x), -1).all(1)
        is_binary = may_bin and self.trials.max() == 1 and np.isin(y, (0, 1)).all()
        bins = int(min(self.weights[is_in].sum() // FEWEST_IN_A_BIN, MOST_BINS)) if is_binary else 0
        yield Series(label, x[is_exact], y[is_exact], "ticks" if bins > 2 else "points")
        if bins > 2:
            yield Series("share in a bin", *_binned(x[is_in], y[is_in], self.weights[is_in], bins), "points", label)
        if (
            normal
            and normal.sd is not None
            and normal.sd.is_constant
            and len(x) <= MOST_ERROR_BARS
            and y.shape == self.y.shape
        ):
            sd = np.broadcast_to(normal.sd.value, y.shape)[self.rows]
            yield Series("one sd of the noise", x[is_in], (y + np.outer([-1, 1], sd))[:, is_in], "ranges", label)
        if seen.is_censored:
            sides: dict[Kind, np.ndarray] = {"above": is_in & (high == np.inf), "below": is_in & (low == -np.inf)}
            yield from (
                Series(f"censored: {side}", x[own], y[own], side, label) for side, own in sides.items() if own.any()
            )
            if (is_so := is_in & (low < high) & np.isfinite(high - low)).any():
                ends = np.array([y, y + high - low])
                yield Series("within", x[is_so], ends[:, is_so], "ranges", label)

    def _by_rows(self, asked: Covariate | None) -> list[Picture]:
        """Where no curve can be drawn between the rows: their own fitted values. A complex reading has two pictures."""
        covariates, is_in_order = list(self.design.covariates.values()), bool(self.fit.model.steps)
        x = asked or (covariates[0] if len(covariates) == 1 else None)
        if x is None and (is_in_order or not covariates) and (is_in_order or len(self.rows) <= MOST_IN_ORDER):
            x = Covariate("step" if is_in_order else "position in the list", self.rows + 0.0)
        if x and x.labels and len(x.levels) > MOST_CATEGORIES:
            x = None
        is_line = len(covariates) <= 1 and (asked is None or asked.name in self.design.covariates)
        if len(self.y.shape) == 1:
            return [self._of_column(x, is_line, self.y_label, ...)]
        names = [f"{self.y.name}[:, {i}]" for i in range(self.y.shape[1])]
        names = names if self.y.complex_shape is None else [f"real({self.y.name})", f"imag({self.y.name})"]
        return [self._of_column(x, is_line, name, i) for i, name in enumerate(names[:MOST_PANELS])]

    def _of_column(self, x: Covariate | None, is_line: bool, y_label: str, column: int | EllipsisType) -> Picture:
        """With no x, against the fitted values."""
        observed, fitted, residuals = (own[:, column] for own in (self.observed, self.fitted, self.residuals))
        places = fitted if x is None else (x.values[:, None] == x.levels).argmax(1) if x.labels else x.values
        categories, order = list(map(x.text, x.levels)) if x and x.labels else [], np.argsort(places, kind="stable")
        kind: Kind = "levels" if categories else "line" if is_line or x is None or not np.ptp(fitted) else "points"
        series = list(self._readings("observed", places, observed, np.ones(len(places), bool), may_bin=not categories))
        series.append(Series(self.fit.label, places[order], fitted[order], kind))
        x_label = x.axis_label if x else "fitted value"
        picture = Picture(f"Fit to {y_label.partition(',')[0]}", x_label, y_label, series, categories=categories)
        picture = picture._replace(is_log_x=bool(x and not x.labels and _is_logarithmic(x.levels)))
        return _with_residuals(picture, [Series("observed", places, residuals, "points")])


def _with_residuals(picture: Picture, points: list[Series]) -> Picture:
    places = np.concatenate([series.x for series in points])
    zero = Series("", np.array([places.min(), places.max()]), np.zeros(2), "guide")
    return picture._replace(
        below=picture._replace(title="Residuals", y_label="quantile residual", series=[*points, zero])
    )


def _as_intervals(band: Series) -> Series:
    return band._replace(label=band.label.replace("band", "interval"), kind="ranges")


def _is_logarithmic(levels: np.ndarray) -> bool:
    """Whether they span a wide range, and lie more evenly on that scale."""
    if levels[0] <= 0 or levels[-1] < WIDE * levels[0]:
        return False
    plain, logs = (abs((np.median(x) - x[0]) / np.ptp(x) - 0.5) for x in (levels, np.log(levels)))
    return bool(logs < plain)


def _binned(x: np.ndarray, y: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The means of both in bins of about equal weight. Rows with the same x share a bin."""
    places = np.unique(x, return_inverse=True)[1]
    totals = np.bincount(places, weights)
    bins = np.unique(((totals.cumsum() - totals / 2) / totals.sum() * count).astype(int)[places], return_inverse=True)[
        1
    ]
    first, second = (np.bincount(bins, weights * own) / np.bincount(bins, weights) for own in (x, y))
    return first, second
