"""Like draws beside their fitted law: a histogram and a quantile plot, or for censored ones the survival curve."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from estcli.distributions.base import Distribution
from estcli.graph.arithmetic import exp
from estcli.graph.arrays import broadcast
from estcli.graph.expr import constant, fresh_variable
from estcli.graph.program import evaluate
from estcli.numerics.survival import kaplan_meier, turnbull
from estcli.picture import Picture, Series
from estcli.solvers.pictures.axes import axis_over, heights
from estcli.solvers.pictures.covariates import MOST_ROWS, Design
from estcli.solvers.pictures.regression import GRID, MOST_GROUPS

MOST_QUANTILES, MOST_TICKS = 300, 200


def _weights(design: Design) -> np.ndarray:
    return np.ones(design.y.shape) if design.seen.counts is None else design.seen.counts


def histogram(design: Design, law: Distribution) -> Picture:
    """`law` is the fitted one."""
    y, seen, weights, name = design.y, design.seen, _weights(design), design.fit.label
    ends = np.quantile(seen.values, [0.002, 0.998] if y.symbol.size > 500 else [0, 1], method="nearest")
    axis, value = axis_over(y, ends, [law.support]), fresh_variable()
    fitted = heights(np.broadcast_to(evaluate(law.log_density(value), {value.name: axis.values}), axis.values.shape))
    if axis.kind == "bars":
        values, places = np.unique(seen.values, return_inverse=True)
        values = (values[:, None] == axis.values).argmax(1) if y.labels else values
        series = [Series("observed", values, np.bincount(places, weights) / weights.sum(), "bars")]
        series.append(Series(name, axis.places, fitted, "points"))
        return Picture(f"Fit to {y.name}", y.name, "probability", series, categories=axis.categories)
    bins = int(np.clip(1.5 * y.symbol.size**0.4, 5, 60))
    counts, edges = np.histogram(seen.values, bins, tuple(ends), weights=weights)
    data = Series("observed", edges.repeat(2)[1:-1], (counts / weights.sum() / np.diff(edges)).repeat(2), "area")
    return Picture(f"Fit to {y.name}", y.name, axis.measure, [data, Series(name, axis.values, fitted)])


def quantile_plot(design: Design, law: Distribution) -> Picture:
    """Of many readings, those at evenly spaced normal scores are drawn, so that the tails show."""
    from scipy.special import ndtr, ndtri

    y, order = design.y, np.argsort(design.seen.values)
    weights = _weights(design)[order]
    shares = (weights.cumsum() - weights / 2) / weights.sum()
    if len(shares) > MOST_QUANTILES:
        wanted = ndtr(np.linspace(ndtri(shares[0]), ndtri(shares[-1]), MOST_QUANTILES))
        chosen = np.unique(np.searchsorted(shares, wanted).clip(max=len(shares) - 1))
        order, shares = order[chosen], shares[chosen]
    fitted = law.quantile(shares, {})
    series = [Series("readings", fitted, design.seen.values[order], "points")]
    series.append(Series("a perfect fit", fitted[[0, -1]], fitted[[0, -1]], "guide"))
    return Picture(f"Quantiles of {y.name}", f"fitted {y.name}", f"observed {y.name}", series)


def survival(design: Design) -> Picture:
    """For each group, if the covariates make only a few. Otherwise the fit is the mean of the rows' own curves."""
    y, seen, fit = design.y, design.seen, design.fit
    assert seen.at_least is not None and seen.at_most is not None
    ends = np.concatenate([seen.at_least, seen.at_most])
    ends = ends[np.isfinite(ends)]
    axis = axis_over(y, [0 if ends.min() >= 0 and np.ptp(ends) > ends.min() / 2 else ends.min(), ends.max()])
    grid, series = axis.values[:: -(-len(axis.values) // GRID)], list[Series]()
    for label, rows, law in _groups(design):
        series += _estimated_survival(label, seen.at_least[rows], seen.at_most[rows], _weights(design)[rows], grid[0])
        if law is None:
            own = y.distribution.given(design.values)
            value = fresh_variable()
            curves = evaluate(broadcast(exp(own.log_survival(value)), y.shape), {value.name: grid})
            series.append(
                Series(f"{fit.label}, averaged over the rows", grid, curves @ _weights(design) / _weights(design).sum())
            )
        else:
            height = broadcast(exp(law.log_survival(constant(grid))), grid.shape)
            series += fit.curve(fit.label, grid, height, design.has_band, label if design.covariates else None)
    return Picture(
        f"Survival of {y.name}: the data's steps, and the fit", y.name, f"share with a greater {y.name}", series
    )


def _groups(design: Design) -> Iterator[tuple[str, np.ndarray, Distribution | None]]:
    """Each one's label, its rows, and its law if they share one."""
    y, seen, every = design.y, design.seen, np.flatnonzero(_weights(design))
    assert seen.at_least is not None and seen.at_most is not None
    is_on_the_right = ((seen.at_least == seen.at_most) | (seen.at_most == np.inf)).all()
    name = "Kaplan-Meier" if is_on_the_right else "Turnbull's estimate"
    covariates = list(design.covariates.values())
    if not y.distribution.shape:
        yield name, every, y.distribution.given({own: design.values[own] for own in design.population})
        return
    if len(every) <= MOST_ROWS and not design.fit.model.latent and design.is_by_row():
        levels, groups = np.unique([x.values for x in covariates], axis=1, return_inverse=True)
        if levels.shape[1] <= MOST_GROUPS:
            for i, level in enumerate(levels.T):
                pairs = list(zip(covariates, level, strict=True))
                label = ", ".join(f"{x.name} = {x.text(value)}" for x, value in pairs)
                yield label, design.rows[groups.ravel() == i], design.law_at({x.name: value for x, value in pairs}, 1)
            return
    yield name, every, None


def _estimated_survival(
    label: str, low: np.ndarray, high: np.ndarray, weights: np.ndarray, start: float
) -> list[Series]:
    is_open = high == np.inf
    if ((low == high) | is_open).all():
        times, shares = kaplan_meier(low, ~is_open, weights)
    else:
        times, shares = turnbull(low, high, weights)
    times, shares = times[np.isfinite(times)], shares[np.isfinite(times)]
    chosen = np.unique(np.linspace(0, len(times) - 1, MOST_ROWS).astype(int))
    series = [Series(label, np.append(min(start, times[0]), times[chosen]), np.append(1, shares[chosen]), "steps")]
    if 0 < len(marks := np.unique(low[is_open])) <= MOST_TICKS:
        series.append(Series("censored", marks, shares[np.searchsorted(times, marks)], "ticks", label))
    return series
