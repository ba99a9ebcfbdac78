"""Many draws of one count as a tally of how often each value came up, which costs the same to score at any number."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from estcli.detection.observed import versions
from estcli.distributions.base import Distribution
from estcli.distributions.entries import aligned
from estcli.distributions.support import ZERO, Support, integers, union
from estcli.graph.arithmetic import chain, exp
from estcli.graph.arrays import sum_last
from estcli.graph.expr import Array, Expr, Shape, constant, fresh_variable, variable
from estcli.graph.special.gamma import lgamma
from estcli.graph.structure import split_guards
from estcli.inference.optimize.objective import indicator
from estcli.inference.target import Variable
from estcli.model.model import Model

MOST_VALUES = 400
RARE = -32.0  # the log mass under every source of a value that may be left out


class Tally(Distribution):
    """How many of n draws take each value. A draw that takes none of them counts for the last."""

    def __init__(self, law: Distribution, values: np.ndarray, n: float) -> None:
        self.log_masses, self.n, self.event_shape = law.log_density(constant(values)), constant(n), values.shape
        self.values, self.terms, self.legality = values, self.log_masses, constant(0)
        # Conditions on the parameters alone go outside the sum, where a search takes them for constraints.
        draw = fresh_variable()
        moving = [margin for margin in split_guards(law.log_density(draw))[1] if draw.name in margin.names]
        bare, margins = split_guards(self.log_masses)
        if all(len(margin.names) == 1 for margin in moving) and all(margin.names for margin in margins):
            self.terms, self.legality = bare, indicator(margins)

    @property
    def support(self) -> Support:
        return integers(ZERO, self.n)

    def log_density(self, y: Expr) -> Expr:
        return sum_last(chain(y, self.terms)) + self.legality + (lgamma(self.n + 1) - sum_last(lgamma(y + 1)))

    def trials(self) -> tuple[Expr, Expr]:
        return self.n, exp(self.log_masses)

    def draw(self, rng: np.random.Generator, values: Mapping[str, Array], count: int, shape: Shape) -> Array:
        masses = np.exp(aligned([self.log_masses], values, shape)[0])
        masses = np.nan_to_num(masses / np.maximum(masses.sum(-1, keepdims=True), 1))
        return rng.multinomial(int(self.n.value), masses, (count,)).astype(float)


def tallied(models: Sequence[Model], sources: Sequence[Model]) -> list[Model]:
    """The models with a tally for each variable that it shortens.

    Given `sources` with nothing free, which are then the only laws of interest, values that are very rare are left out.
    """
    parents = {name for model in models for y in model.observed for name in y.distribution.names}
    names = {x.name for model in models for x in model.latent + model.observed}
    observation = models[0].observation or {}
    tallies = {}
    for ys in versions(models):
        name, seen = ys[0].name, observation.get(ys[0].name)
        if name in parents or any(y.distribution.shape or y.distribution.names & names for y in ys):
            continue
        n = ys[0].symbol.size if seen is None or seen.counts is None else float(seen.counts.sum())
        values = _values(ys, sources, np.empty(0) if seen is None else seen.values.ravel())
        if values is not None and len(values) < n:
            tallies[name] = values, n

    def tally(y: Variable) -> Variable:
        values, n = tallies[y.name]
        return Variable(variable(y.name, values.shape), Tally(y.distribution, values, n), y.location)

    rest = {name: seen for name, seen in observation.items() if name not in tallies}
    return [
        replace(model, observed=tuple(tally(y) if y.name in tallies else y for y in model.observed), observation=rest)
        for model in models
    ]


def _values(ys: Sequence[Variable], sources: Sequence[Model], seen: np.ndarray) -> np.ndarray | None:
    """All the values if they are few, or else the sources' likely ones and one rare one, which stands for the rest."""
    support = union([y.distribution.support for y in ys])
    if not support.is_discrete or any(x.names for x in (support.low, support.high, *support.placing)):
        return None
    values = support.listed(MOST_VALUES)
    if not sources or support.step is None:
        return None if values is None else np.array(values)
    laws = [y.distribution for source in sources for y in source.observed if y.name == ys[0].name]
    middle = laws[0].quantile(np.array([0.5]), {})[0]
    nearby = middle + support.step.value * np.arange(-MOST_VALUES, MOST_VALUES)
    nearby = nearby[(support.low.value <= nearby) & (nearby <= support.high.value)]
    each = np.array([law.log_density(constant(nearby)).value for law in laws])
    log_masses = each.max(0)
    least = min(RARE, laws[0].log_density(constant(seen)).value.min(initial=0) + RARE / 3)
    count = int((log_masses > least).sum())
    if np.exp(each).sum(1).min() < 1 - 1e-12 or count > MOST_VALUES:
        return None
    return nearby[np.argsort(-log_masses)[: count + 1]]
