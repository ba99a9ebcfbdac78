"""One or two observed numbers, each with its law given the one before, and a grid that covers it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.gaussian import normal_blocks
from estcli.detection.observed import has_counts, versions
from estcli.distributions.base import Distribution
from estcli.distributions.real import Normal
from estcli.distributions.support import union
from estcli.graph.arrays import broadcast, flatten, part
from estcli.graph.expr import Expr, fresh_variable, reshape
from estcli.model.model import Model, ancestors_first
from estcli.univariate.signs import find_breakpoints
from estcli.univariate.span import Given, Span

PILOT = 400
MOST_VALUES = 3000


class Number(NamedTuple):
    symbol: Expr
    ends: tuple[Expr, Expr]
    log_densities: list[Expr]  # under each hypothesis
    log_masses: list[Expr]  # between the ends
    drawn: np.ndarray  # a pilot sample under all of them
    grid: np.ndarray = np.empty(0)  # of values, or for a discrete number of their places
    limits: tuple[float, float] = (-np.inf, np.inf)
    breakpoints: Sequence[float] = ()
    value_at: Callable[[np.ndarray], np.ndarray] = np.asarray
    is_discrete: bool = False
    is_whole: bool = False  # whether the grid holds every value that matters


def numbers_of(models: Sequence[Model]) -> list[Number] | None:
    """None unless just one or two numbers are observed, in the same order of dependence under every hypothesis."""
    observed = ancestors_first(models[0].observed)
    size = sum(y.symbol.size for y in observed)
    if size > 2 or has_counts(models[0]):
        return None
    if size == 2 and (blocks := normal_blocks(models, as_one=True)):
        means, roots = [block.law.mean[0] for (block,) in blocks], [block.law.root[0] for (block,) in blocks]
        return _normal_numbers(np.array(means), np.array(roots))
    columns = {ys[0].name: ys for ys in versions(models)}
    if any(
        y.distribution.event_shape or observed[-1].name in y.distribution.names for ys in columns.values() for y in ys
    ):
        return None
    pilots = [model.simulate(np.random.default_rng(0), PILOT) for model in models]
    numbers: list[Number] = []
    earlier: dict[str, Expr] = {}
    for y in observed:
        laws = [version.distribution.given(earlier) for version in columns[y.name]]
        drawn = np.array([pilot[y.name].reshape(PILOT, -1) for pilot in pilots])
        numbers += [_number(laws, y.shape, entry, drawn[..., entry], size) for entry in range(y.symbol.size)]
        earlier = {y.name: reshape(numbers[0].symbol, (1,) * len(y.shape))}
    return numbers


def numbers_of_points(points: np.ndarray) -> list[Number] | None:
    """For these means in unit white noise."""
    size = points.shape[1]
    return _normal_numbers(points, np.broadcast_to(np.eye(size), (len(points), size, size))) if size <= 2 else None


def _normal_numbers(means: np.ndarray, roots: np.ndarray) -> list[Number]:
    size, roots = means.shape[1], np.linalg.cholesky(roots @ roots.swapaxes(1, 2))
    drawn = means[:, None] + np.random.default_rng(0).standard_normal((PILOT, size)) @ roots.swapaxes(1, 2)
    numbers: list[Number] = []
    for entry in range(size):
        laws = [
            Normal(
                mean=mean[entry] + (root[1, 0] / root[0, 0] * (numbers[0].symbol - mean[0]) if entry else 0),
                sd=root[entry, entry],
            )
            for mean, root in zip(means, roots, strict=True)
        ]
        numbers.append(_number(laws, (), 0, drawn[..., entry], size))
    return numbers


def _number(laws: Sequence[Distribution], shape: tuple[int, ...], entry: int, drawn: np.ndarray, size: int) -> Number:
    def of_entry(x: Expr) -> Expr:
        return part(flatten(broadcast(x, shape)), entry, ()) if x.shape else x

    def known(x: Expr | None, otherwise: float) -> float:
        return otherwise if x is None or x.names else float(of_entry(x).value)

    y, ends = fresh_variable(), (fresh_variable(), fresh_variable())
    number = Number(
        y, ends, [of_entry(law.log_mass(y)) for law in laws], [of_entry(law.log_between(*ends)) for law in laws], drawn
    )
    support = union([law.support for law in laws])
    if support.values is not None:
        table = np.unique([*(known(value, drawn.flat[0]) for value in support.values), *drawn.flat])
        places = np.arange(len(table), dtype=float)
        return number._replace(grid=places, value_at=lambda x: table[x.astype(int)], is_discrete=True, is_whole=True)
    limits = np.array([known(end, np.nan) for law in laws for end in law.support[:2]])
    low, high = known(support.low, -np.inf), known(support.high, np.inf)
    alone = [log_density for log_density in number.log_densities if log_density.names == {y.name}]
    number = number._replace(limits=(low, high))
    points = features_of(alone, number, {})[0]
    grid = _grid(drawn, limits[np.isfinite(limits)], 120 if size == 2 else 4000)
    grid = np.unique(np.clip([*grid, *points], low, high))
    if not support.is_discrete:
        return number._replace(grid=grid, breakpoints=points.tolist())
    step, origin = known(support.step, 1.0), float(drawn.flat[0])
    places = np.unique(np.rint((grid - origin) / step))
    radius = 8 * np.ptp(drawn) / step + 200
    first, last = np.clip(places[[0, -1]], -round(radius), round(radius))
    is_whole = bool(size == 2 and last - first < MOST_VALUES)
    grid = np.arange(first, last + 1) if is_whole else places
    return number._replace(grid=grid, value_at=lambda x: origin + step * x, is_discrete=True, is_whole=is_whole)


def features_of(formulas: Sequence[Expr], number: Number, given: Given) -> np.ndarray:
    """[problem, place]: the formulas' breakpoints and turns along the number, and the points half way between them."""
    singular, turns, _ = find_breakpoints(formulas or [number.symbol], Span(number.symbol, *number.limits), given)
    points = np.sort(np.hstack([singular, turns]))
    return np.hstack([points, (points[:, 1:] + points[:, :-1]) / 2])


def _grid(drawn: np.ndarray, limits: np.ndarray, count: int) -> np.ndarray:
    """Quantiles of the draws, even steps across them, and ever longer or shorter ones out to the support's ends."""
    low, high = drawn.min(), drawn.max()
    width = (high - low) or 1.0
    outward = np.quantile(np.abs(drawn - np.median(drawn)), 0.5) or width
    outward = outward * np.geomspace(0.03, 1e10, count // 2)
    inward = width * np.geomspace(1e-13, 0.01, count // 15)
    inner = [np.quantile(drawn, np.linspace(0, 1, count)), np.linspace(low, high, count // 3)]
    limits = np.unique(limits)[:, None]
    return np.concatenate([*inner, low - outward, high + outward, *limits, *(limits + inward), *(limits - inward)])
