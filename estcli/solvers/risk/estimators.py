"""Each estimator as expressions of the data: a formula where there is one, and otherwise a costly node that solves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from estcli.errors import Failure, NoAnswer, NotConverged
from estcli.graph.arithmetic import square
from estcli.graph.arrays import concatenate, part
from estcli.graph.budget import Exhausted, budget, spend
from estcli.graph.expr import Expr, constant, fresh_variable, variable
from estcli.graph.matrices import matmul
from estcli.graph.program import Program
from estcli.graph.rewrite.statistics import with_statistics
from estcli.graph.structure import degree, has_integral, split_guards, substitute
from estcli.inference.expect import costly, evaluate_rows
from estcli.inference.gaussian.estimator import least_squares_estimator
from estcli.inference.montecarlo.draws import Values
from estcli.inference.normalize import normalize, normalize_each
from estcli.inference.optimize import maximize, maximize_each
from estcli.inference.target import Target, support_box
from estcli.inference.transforms import Layout
from estcli.model.model import Model, Observed
from estcli.options import Options
from estcli.solvers.risk.experiment import Experiment

BUILT_IN = ("map", "ml", "mmse", "lmmse")
SECOND_TRIES = 200  # data sets on which the batch failed that are solved again alone, with the full method
# A search costs more than the values that it computes: this many times as much, and this much for each unknown.
SEARCH_FACTOR, SEARCH_WORK = 3, 6000
PROBES, MOST_PROBE_WORK = 6, 1e8  # data sets on which a density that is an integral must be solved within this work
MOST_INTEGRATED = 2  # continuous unknowns: beyond these, an exact posterior for each data set costs too much


class _Solver(ABC):
    """Solves a problem for each data set: all at once, and then its few failures one by one."""

    def __init__(self, model: Model, target: Callable[..., Target], outputs: list[Expr], options: Options) -> None:
        self.model, self.target, self.outputs, self.options = model, target, outputs, replace(options, tolerance=None)
        self.family, self.layout = _family(model, target), Layout([fresh_variable(x.shape) for x in outputs])
        self.failure: Failure | None = None
        self._tries = SECOND_TRIES
        supports = {y.name: y.distribution.support for y in model.observed}
        self._positive = [name for name, x in supports.items() if x.low.equals(0) and not x.is_discrete]

    def estimates(self) -> list[Expr]:
        """Of each output, which lie in its range over the prior."""
        low, high = zip(*Program(*self.outputs).bounds(*support_box(self.model.unknowns)), strict=True)
        symbols = [y.symbol for y in self.model.observed]
        return _split(
            costly(self, symbols, self.layout.size, self.layout.join(low), self.layout.join(high)), self.layout
        )

    def __call__(self, data: Values, tolerance: float | None) -> np.ndarray:
        # A draw that has underflowed to 0 may lie on a pole of the density, which says nothing of the unknowns.
        data = {**data, **{name: np.maximum(data[name], np.finfo(float).tiny) for name in self._positive}}
        with _searching(self.model, data):
            estimates = self.solve_each(data, replace(self.options, tolerance=tolerance))
        for row in np.flatnonzero(np.isnan(estimates).any(axis=1))[: self._tries]:
            seen = replace(self.model, observation={name: Observed(values[row]) for name, values in data.items()})
            try:
                estimates[row] = self.solve(self.target(seen))
            except Failure as failure:
                self.failure = failure
            self._tries = 0 if np.isnan(estimates[row]).any() else self._tries - 1
            if not self._tries:
                break
        return np.where(np.isfinite(estimates), estimates, np.nan)

    @abstractmethod
    def solve_each(self, data: Values, options: Options) -> np.ndarray: ...

    @abstractmethod
    def solve(self, target: Target) -> np.ndarray: ...


class _Maximizer(_Solver):
    """Its outputs are the unknowns."""

    def solve_each(self, data: Values, options: Options) -> np.ndarray:
        found = maximize_each(self.family, data)
        return np.where(found.failed[:, None], np.nan, Layout(self.outputs).pack(found.point))

    def solve(self, target: Target) -> np.ndarray:
        return Layout(self.outputs).pack(maximize(target).points[0])


class _PosteriorMean(_Solver):
    def solve_each(self, data: Values, options: Options) -> np.ndarray:
        return self.layout.join(normalize_each(self.family, data, self.outputs, options).means)

    def solve(self, target: Target) -> np.ndarray:
        posterior = normalize(target, self.options, self.outputs)
        return self.layout.join([posterior.expect(x).mean for x in self.outputs])


@contextmanager
def _searching(model: Model, data: Values) -> Iterator[None]:
    with budget(np.inf) as work:
        yield
    spend((SEARCH_FACTOR - 1) * work.spent + SEARCH_WORK * len(model.unknowns) * len(data[model.observed[0].name]))


def _family(model: Model, target: Callable[..., Target]) -> Target:
    """The target of any data set."""
    family, data = target(model, of_new_data=True), {y.name for y in model.observed}
    return replace(
        family, factors=tuple(replace(f, log_value=with_statistics(f.log_value, data)) for f in family.factors)
    )


def _split(values: Expr, layout: Layout, start: int = 0) -> list[Expr]:
    return [part(values, start + layout.slices[x.name].start, x.shape) for x in layout.symbols]


@dataclass(eq=False)
class Estimator:
    estimates: dict[str, Expr]  # of each quantity that it covers
    solver: _Solver | None = None
    pilot_errors: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def failure(self) -> Failure | None:
        """Why it has no value on some data set."""
        return self.solver.failure if self.solver else None

    @property
    def typical_errors(self) -> dict[str, np.ndarray]:
        """The median size of the pilot's errors, scaled to be the mean size of normal ones."""
        sizes = {name: np.nan_to_num(np.abs(errors), posinf=0) for name, errors in self.pilot_errors.items()}
        return {name: 1.18 * np.median(x, 0) for name, x in sizes.items()}


def estimators_of(experiment: Experiment, options: Options, notes: list[str]) -> dict[str, Estimator]:
    """Those that exist for the model. A note is added for each that is left out."""
    estimators: dict[str, Estimator] = {}
    failures: list[Failure] = []
    for name, formulas in (experiment.formulas or dict.fromkeys(BUILT_IN)).items():
        try:
            estimator = Estimator(dict(formulas)) if formulas else _built_in(name, experiment, options)
            _try_out(estimator, experiment)
            estimators[name] = estimator
        except Failure as failure:
            failures.append(failure)
            notes.append(f"`{name}` is left out. {failure.message}")
    if not estimators:
        raise failures[0]
    if {"map", "ml"} <= estimators.keys() and _are_one(estimators["map"], estimators["ml"], experiment.model):
        estimators["map"] = estimators["ml"]
    return estimators


def _built_in(name: str, experiment: Experiment, options: Options) -> Estimator:
    model, quantities = experiment.model, experiment.quantities
    if name == "lmmse":
        from estcli.solvers.lmmse import from_model

        linear = from_model(model, list(quantities.values()), options)
        values = matmul(constant(linear.gain), concatenate([y.symbol for y in model.observed])) + linear.offset
        layout = Layout([variable(name, x.shape) for name, x in quantities.items()])
        return Estimator(dict(zip(quantities, _split(values, layout), strict=True)))
    target = type(model).log_likelihood if name == "ml" else type(model).log_joint
    point, solver = least_squares_estimator(target(model, of_new_data=True)), None
    if name == "mmse" and not (point and all(degree(x, x.names) <= 1 for x in quantities.values())):
        averaged = quantities | {name: circle.phasor for name, circle in experiment.circles.items()}
        averager = _PosteriorMean(model, target, list(averaged.values()), options)
        means = dict(zip(quantities, averager.estimates(), strict=True))
        directions = {name: circle.direction(means[name]) for name, circle in experiment.circles.items()}
        return Estimator(means | directions, averager)
    if point is None:
        solver = _Maximizer(model, target, [x.symbol for x in model.unknowns], options)
        point = dict(zip((x.name for x in model.unknowns), solver.estimates(), strict=True))
    return Estimator({name: substitute(x, point) for name, x in quantities.items()}, solver)


def _try_out(estimator: Estimator, experiment: Experiment) -> None:
    """Find its errors on the pilot, or raise the reason why a built-in one is left out."""
    solver = estimator.solver
    if solver and experiment.formulas is None and has_integral(solver.family.log_value):
        try:
            with budget(MOST_PROBE_WORK):
                solver({y.name: experiment.pilot[y.name][:PROBES] for y in experiment.model.observed}, None)
        except Exhausted:
            raise NotConverged(
                "Its density is an integral, so its risk would take minutes. To wait, name it under `estimators`."
            ) from None
    errors = evaluate_rows([experiment.error(*each) for each in estimator.estimates.items()], experiment.pilot)
    if solver and all(np.isnan(x).all() for x in errors):
        raise solver.failure or NoAnswer("no_mean", "It has no value on any of the samples tried.")
    estimator.pilot_errors = dict(zip(estimator.estimates, errors, strict=True))


def _are_one(mode: Estimator, ml: Estimator, model: Model) -> bool:
    """Under a level prior they have one objective. The pilot tells if it has poles, which only `map` accepts."""
    if not (mode.solver and ml.solver):
        return False
    is_level = degree(split_guards(model.log_prior().log_value)[0], [x.name for x in model.unknowns]) == 0
    pairs = zip(mode.pilot_errors.values(), ml.pilot_errors.values(), strict=True)
    return is_level and all(np.allclose(a, b, rtol=0, atol=1e-5 * np.abs(b).mean()) for a, b in pairs)


class Posterior(NamedTuple):
    """Of each quantity, as expressions of the data."""

    means: dict[str, Expr]
    variances: dict[str, Expr]
    log_marginal: Expr | None  # the density of the data, where it can be had exactly

    @staticmethod
    def helps(estimate: Expr) -> bool:
        """A linear estimator's risk needs only moments."""
        return degree(estimate, estimate.names) > 1


def posterior_for(experiment: Experiment, estimators: Mapping[str, Estimator], options: Options) -> Posterior | None:
    """Where it may make a risk exact or save costly draws, or `mmse` needs it anyway. `mmse` then shares its means."""
    model, quantities = experiment.model, experiment.quantities
    supports = [(x, x.distribution.support) for x in model.unknowns]
    is_exact = sum(x.symbol.size - s.is_simplex for x, s in supports if not s.is_discrete) <= MOST_INTEGRATED
    is_listed = all(y.distribution.support.is_discrete for y in model.observed)
    is_small = is_listed or sum(y.symbol.size for y in model.observed) == 1
    mmse = next((x for x in estimators.values() if isinstance(x.solver, _PosteriorMean)), None)
    is_needed = any(Posterior.helps(x) for estimator in estimators.values() for x in estimator.estimates.values())
    is_solved = any(estimator.solver for estimator in estimators.values())
    if any(x.distribution.is_sequence for x in model.unknowns):
        return None  # the recursions give no variance about a centre that differs with the data
    if not (is_needed and (mmse or (is_exact and (is_small or is_solved)))):
        return None
    target, outputs = _family(model, type(model).log_joint), list(quantities.values())
    layout = Layout([fresh_variable(x.shape) for x in outputs])
    squares = [square(x - centre) for x, centre in zip(outputs, layout.symbols, strict=True)]

    def moments(data: Values, tolerance: float | None) -> np.ndarray:
        """Two passes avoid cancellation."""
        asked = replace(options, tolerance=tolerance)
        with _searching(model, data):
            log_total, means = normalize_each(target, data, outputs, asked)
            centres = layout.join(means)
            variances = normalize_each(target, {**data, **layout.split(np.nan_to_num(centres))}, squares, asked).means
        return np.hstack([log_total[:, None], centres, layout.join(variances)])

    values = costly(moments, [y.symbol for y in model.observed], 1 + 2 * layout.size)
    try:
        if not np.isfinite(evaluate_rows([values], experiment.pilot)[0]).all():
            return None
    except NotConverged:
        return None
    means, variances = (dict(zip(quantities, _split(values, layout, i), strict=True)) for i in (1, 1 + layout.size))
    if mmse:
        mmse.estimates = means
    return Posterior(means, variances, part(values, 0, ()) if is_exact else None)
