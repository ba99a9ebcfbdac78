"""Importance sampling from a defensive mixture q = sum of a_j p_j.

Where the law of interest is a part with a share of at least a, no weight p / q exceeds 1 / a (Hesterberg, "Weighted
average importance sampling and defensive mixture distributions", 1995). Each p_j / q - 1 has the mean 0, and with these
as control variates the mixture does about as well as the best of its parts would with its share of the draws (Owen and
Zhou, "Safe and effective importance sampling", 2000).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from estcli.graph.budget import spend
from estcli.graph.expr import Array
from estcli.graph.program import CHUNK, Program
from estcli.graph.rewrite.statistics import with_statistics
from estcli.inference.montecarlo.draws import Values, draw_variables
from estcli.inference.target import Variable, prior_target

DEFENSIVE_SHARE = 0.25
UNTUNED = 0.2  # of the draws stay evenly spread over the parts, since tuning can't see what its draws missed
TUNING_STEPS = 10
LOG_FLOOR = -150.0  # of a ratio of densities: arithmetic is slow on numbers that nearly underflow
PART_WORK = 30  # of weighing one draw under one part, beside its density


class Parts(Protocol):
    """Some laws of the same variables."""

    count: int

    def draw(self, rng: np.random.Generator, copies: np.ndarray) -> Values:
        """So many draws from each, in order."""

    def log_densities(self, values: Values) -> np.ndarray:
        """[draw, part]"""


class Laws:
    """The law of some variables, at each row of the `parameters` that they use. With no parameters it is one part."""

    def __init__(self, variables: Sequence[Variable], parameters: Values | None = None) -> None:
        self.variables, self.parameters = variables, parameters or {}
        self.count = max(map(len, self.parameters.values()), default=1)
        self._log_density = Program(with_statistics(prior_target(variables).log_value, {x.name for x in variables}))

    def draw(self, rng: np.random.Generator, copies: np.ndarray) -> Values:
        fixed = {name: np.repeat(rows, copies, 0) for name, rows in self.parameters.items()}
        values = draw_variables(self.variables, rng, int(copies.sum()), fixed)
        return {x.name: values[x.name] for x in self.variables}

    def log_densities(self, values: Values) -> np.ndarray:
        (logs,) = self._log_density({x.name: values[x.name][:, None] for x in self.variables} | dict(self.parameters))
        return np.broadcast_to(logs, (len(values[self.variables[0].name]), self.count))


class Shifted:
    """The law of some continuous variables, moved by each row of `shifts`."""

    def __init__(self, variables: Sequence[Variable], shifts: Values) -> None:
        self.variables, self.shifts, self.count = variables, shifts, len(shifts[variables[0].name])
        self._log_density = Program(prior_target(variables).log_value)

    def draw(self, rng: np.random.Generator, copies: np.ndarray) -> Values:
        values = draw_variables(self.variables, rng, int(copies.sum()))
        return {name: x + np.repeat(self.shifts[name], copies, 0) for name, x in values.items()}

    def log_densities(self, values: Values) -> np.ndarray:
        rows = max(1, CHUNK // sum(shifts.size for shifts in self.shifts.values()))
        starts = range(0, len(values[self.variables[0].name]), rows)
        moved = ({name: values[name][i : i + rows, None] - by for name, by in self.shifts.items()} for i in starts)
        return np.concatenate([self._log_density(chunk)[0] for chunk in moved])


class Mixed(NamedTuple):
    """Draws from a mixture. Weights for part j as the law of interest are `log_ratios[:, j]`."""

    values: dict[str, np.ndarray]
    log_density: np.ndarray  # [draw]: log q
    log_ratios: np.ndarray  # [draw, part]: log(p_j / q)
    shares: np.ndarray

    @property
    def ratios(self) -> np.ndarray:
        return np.exp(np.maximum(self.log_ratios, LOG_FLOOR))

    @property
    def controls(self) -> np.ndarray:
        return self.ratios - 1


class Mixture:
    """The first part keeps at least the `defensive` share. By default the others' shares are equal."""

    def __init__(self, parts: Sequence[Parts], shares: Array = 1.0, defensive: float = DEFENSIVE_SHARE) -> None:
        self.parts, self.defensive = parts, defensive
        self.count = sum(group.count for group in parts)
        self.shares = self._defended(np.broadcast_to(shares, self.count))

    def _defended(self, shares: np.ndarray) -> np.ndarray:
        first = max(shares[0], shares[1:].sum() * self.defensive / (1 - self.defensive))
        return np.append(first, shares[1:]) / (first + shares[1:].sum())

    def draw(self, rng: np.random.Generator, count: int) -> Mixed:
        """Independent draws, in random order."""
        copies = rng.multinomial(count, self.shares)
        by_group = np.split(copies, np.cumsum([group.count for group in self.parts])[:-1])
        drawn = [group.draw(rng, sizes) for group, sizes in zip(self.parts, by_group, strict=True) if sizes.any()]
        order = rng.permutation(count)
        values = {name: np.concatenate([batch[name] for batch in drawn])[order] for name in drawn[0]}
        return self.weigh(values, np.repeat(np.arange(self.count), copies)[order])

    def weigh(self, values: Values, sources: np.ndarray | None = None) -> Mixed:
        """A draw that rounding has put on a pole, or off the support, is credited to its source alone."""
        logs = np.fmax(np.hstack([group.log_densities(values) for group in self.parts]), -np.inf)
        spend(PART_WORK * logs.size)
        top = logs.max(1)
        if sources is not None:
            odd = np.flatnonzero(~np.isfinite(top))
            logs[odd], top[odd] = np.where(sources[odd, None] == np.arange(self.count), 0, -np.inf), 0
        log_density = top + np.log(np.exp(np.maximum(logs - top[:, None], LOG_FLOOR)) @ self.shares)
        return Mixed(dict(values), log_density, logs - log_density[:, None], self.shares)

    def tune(self, mixed: Mixed, terms: np.ndarray, importances: Array = 1.0) -> None:
        """Take the shares that minimise the sum of log E[term^2] over the columns of `terms` [draw, column].

        A term is an integrand times its draw's weight. Its second moment is convex in the shares (He and Owen, "Optimal
        mixture weights in multiple importance sampling", 2014), and falls when each is scaled by the root of its gain.
        """
        shares, ratios = mixed.shares, mixed.ratios
        sizes = np.nan_to_num(np.abs(terms), posinf=0)
        squares = np.square(sizes / np.maximum(sizes.max(0), np.finfo(float).tiny))
        if not squares.any():
            return
        for _ in range(TUNING_STEPS):
            change = ratios @ shares  # the new q over that of the draws
            moments = squares / change[:, None]
            influence = np.nan_to_num(moments / moments.sum(0) * importances).sum(1)
            shares = self._defended(shares * np.sqrt(influence / change @ ratios) + np.finfo(float).tiny)
        self.shares = (1 - UNTUNED) * shares + UNTUNED * self._defended(np.ones(self.count))
