"""Each estimator as a function of a batch of data sets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from estcli.errors import Failure
from estcli.graph.budget import budget, spend
from estcli.graph.expr import Expr, variable
from estcli.graph.program import Program
from estcli.inference.integrate.choice import normalize, normalize_each
from estcli.inference.optimize import maximize, maximize_each
from estcli.inference.space import Layout
from estcli.inference.target import Target, support_box
from estcli.model.model import Model, Observed
from estcli.options import Options
from estcli.solvers.risk.summary import statistics

Data: TypeAlias = Mapping[str, np.ndarray]  # observed variable -> its values, one data set after another

SECOND_TRIES = 200  # data sets on which the batch failed that are solved again alone, with the full method
# A search costs more than the values that it computes: this many times as much, and this much for each range searched.
SEARCH_FACTOR, SEARCH_WORK = 3, 6000


class Estimator(ABC):
    """Maps data sets to a row of estimates each, for the entries of its quantities. NaN where it has none."""

    def __init__(self, quantities: Mapping[str, Expr]) -> None:
        self.quantities = quantities
        self.layout = Layout([variable(name, x.shape) for name, x in quantities.items()])
        self.failure: Failure | None = None  # why it has no value on some data set
        self.is_bounded = np.zeros(self.layout.size, bool)  # whether each entry is known to stay in a finite range
        self.bayes_mse = np.full(self.layout.size, np.nan)  # over the prior, where theory gives it, with no bias

    @abstractmethod
    def __call__(self, data: Data, tolerance: float | None = None) -> np.ndarray:
        """`tolerance` is in posterior sd. None is enough for a simulation."""

    def is_symmetric_in(self, name: str, draws: Data) -> bool:
        """Whether the order of this variable's identically distributed entries makes no difference."""
        return True


class Formulas(Estimator):
    def __init__(self, quantities: Mapping[str, Expr], formulas: Mapping[str, Expr], model: Model) -> None:
        super().__init__({name: quantities[name] for name in formulas})
        self._program = Program(*formulas.values(), over=[y.symbol for y in model.observed])

    def __call__(self, data: Data, tolerance: float | None = None) -> np.ndarray:
        return self.layout.join(self._program(data))

    def is_symmetric_in(self, name: str, draws: Data) -> bool:
        shuffled = np.random.default_rng(0).permuted(draws[name], axis=-1)
        return np.allclose(self(draws), self({**draws, name: shuffled}), rtol=1e-12, atol=0, equal_nan=True)


class Linear(Estimator):
    def __init__(self, quantities: Mapping[str, Expr], model: Model, options: Options) -> None:
        from estcli.solvers.lmmse.estimator import from_model

        super().__init__(quantities)
        self._observed = Layout([y.symbol for y in model.observed])
        self._linear = from_model(model, list(quantities.values()), options)
        if not self._linear.is_sampled:
            self.bayes_mse = np.square(self._linear.error_root).sum(axis=1)

    def __call__(self, data: Data, tolerance: float | None = None) -> np.ndarray:
        return self._observed.pack(data) @ self._linear.gain.T + self._linear.offset


class Solved(Estimator):
    """An estimator that solves a problem for each data set: all at once, and then its few failures one by one."""

    def __init__(
        self, quantities: Mapping[str, Expr], model: Model, target: Callable[..., Target], options: Options
    ) -> None:
        super().__init__(quantities)
        self.model, self.target, self.options = model, target, replace(options, tolerance=None)
        self.family = target(model, of_new_data=True)
        self.uses_prior = target is type(model).log_joint
        self._tries = SECOND_TRIES
        ranges = Program(*quantities.values()).bounds(*support_box(model.unknowns))
        self.is_bounded = np.isfinite(self.layout.join([high - low for low, high in ranges]))
        self.summary = statistics(self.family.log_value, Layout([y.symbol for y in model.observed]))
        continuous = [y for y in model.observed if not y.distribution.support.is_discrete]
        self._may_repeat = not continuous
        self._positive = [y.name for y in continuous if np.all(y.distribution.support.low.value == 0)]

    def __call__(self, data: Data, tolerance: float | None = None) -> np.ndarray:
        # A draw that has underflowed to 0 may lie on a pole of the density, which says nothing of the unknowns.
        data = {**data, **{name: np.maximum(data[name], np.finfo(float).tiny) for name in self._positive}}
        if not self._may_repeat:
            return self._solve_all(data, tolerance)
        table = np.ascontiguousarray(self.summary.layout.pack(self.summary.of(data)))
        _, first, places = np.unique(table.view(f"V{table[0].nbytes}").ravel(), return_index=True, return_inverse=True)
        return self._solve_all({name: values[first] for name, values in data.items()}, tolerance)[places]

    def _solve_all(self, data: Data, tolerance: float | None) -> np.ndarray:
        with budget(np.inf) as work:
            estimates = self.solve_each(data, replace(self.options, tolerance=tolerance))
        ranges = sum(not x.distribution.support.values for x in self.model.unknowns)
        spend((SEARCH_FACTOR - 1) * work.spent + SEARCH_WORK * ranges * len(estimates))
        for row in np.flatnonzero(np.isnan(estimates).any(axis=1))[: self._tries]:
            self._tries -= 1
            seen = replace(self.model, observation={name: Observed(values[row]) for name, values in data.items()})
            try:
                estimates[row] = self.solve(self.target(seen))
            except Failure as failure:
                self.failure, self._tries = failure, 0
            if np.isnan(estimates[row]).any():
                self._tries = 0
                break
        return estimates

    @abstractmethod
    def solve_each(self, data: Data, options: Options) -> np.ndarray: ...

    @abstractmethod
    def solve(self, target: Target) -> np.ndarray: ...


class Maximizer(Solved):
    def solve_each(self, data: Data, options: Options) -> np.ndarray:
        found = maximize_each(self.family, data)
        return np.where(found.failed[:, None], np.nan, self._at(found.point))

    def solve(self, target: Target) -> np.ndarray:
        return self._at(maximize(target).points[0])

    def _at(self, point: Data) -> np.ndarray:
        return self.layout.join(Program(*self.quantities.values())(point))


class PosteriorMean(Solved):
    def solve_each(self, data: Data, options: Options) -> np.ndarray:
        means = self.layout.join(normalize_each(self.family, data, list(self.quantities.values()), options).means)
        return np.where(np.isfinite(means), means, np.nan)

    def solve(self, target: Target) -> np.ndarray:
        posterior = normalize(target, self.options, list(self.quantities.values()))
        means = self.layout.join([posterior.expect(x).mean for x in self.quantities.values()])
        return np.where(np.isfinite(means), means, np.nan)


def built_in(name: str, quantities: Mapping[str, Expr], model: Model, options: Options) -> Estimator:
    if name == "lmmse":
        return Linear(quantities, model, options)
    target = type(model).log_likelihood if name == "ml" else type(model).log_joint
    return (PosteriorMean if name == "mmse" else Maximizer)(quantities, model, target, options)
