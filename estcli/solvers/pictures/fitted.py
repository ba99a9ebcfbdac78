"""A model at its estimate, and the pointwise band of any curve that follows from it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from estcli.errors import Failure, NotConverged
from estcli.graph.arrays import rearrange
from estcli.graph.budget import budget
from estcli.graph.expr import Array, Expr
from estcli.graph.program import evaluate
from estcli.graph.structure import degree
from estcli.inference.integrate.measure import Measure
from estcli.inference.normalize import normalize_on_circles
from estcli.inference.optimize import Maxima
from estcli.model.model import Model
from estcli.options import DEFAULT_LEVEL, Options
from estcli.outcome import Outcome
from estcli.picture import Series
from estcli.record import record
from estcli.results import Estimate
from estcli.solvers.goodness.residuals import with_latent
from estcli.solvers.intervals import confidence_intervals
from estcli.solvers.ml import ObservedInformation, maxima_of
from estcli.solvers.quantities import range_of

if TYPE_CHECKING:
    from estcli.model.build import Problem
    from estcli.model.scope import Scope

MOST_DRAWS, DRAWN_NUMBERS = 40_000, 3_000_000  # from a posterior, and in the draws of its unknowns or of a curve
BAND_POINTS = 400
BAND_WORK = 1e9  # for the intervals of all the points of one curve


@record
class Fitted:
    """`result` is that of `command`. For a hypothesis, which is the `scope`'s, it holds only the `estimates`."""

    problem: Problem
    model: Model
    scope: Scope
    command: str
    result: Outcome
    options: Options

    @property
    def label(self) -> str:
        return f"{self.command.upper() if self.command in ('map', 'ml', 'mmse') else self.command} fit"

    @property
    def level(self) -> float:
        return float(self.result.get("level", DEFAULT_LEVEL))

    @cached_property
    def maxima(self) -> Maxima:
        return maxima_of(self.model, has_exact_bound="side" in self.result)

    @cached_property
    def posterior(self) -> Measure:
        return normalize_on_circles(self.model.complete.log_joint(), self.options)

    @cached_property
    def draws(self) -> dict[str, Array]:
        size = sum(x.symbol.size for x in self.model.complete.unknowns)
        count = int(np.clip(DRAWN_NUMBERS / size, 20, MOST_DRAWS))
        return self.posterior.draw(np.random.default_rng(self.options.seed), count)

    @cached_property
    def values(self) -> dict[str, Array]:
        """Of the unknowns and the latent variables. Under `mmse`, a median stands in for an unusable mean."""
        point, model = dict[str, Array](), self.model.complete if self.command == "mmse" else self.model
        for x in model.unknowns:
            fields = self.result["estimates"].get(x.name, {})
            value = _numbers(fields.get("value"), x.labels)
            if self.command == "mmse" and (x.distribution.support.is_discrete or not np.isfinite(value).all()):
                value = np.quantile(self.draws[x.name], 0.5, axis=0, method="nearest")
            if not np.isfinite(value).all():
                raise NotConverged(f"`{x.name}` has no finite estimate.")
            point[x.name] = value
        latent = {
            name: Estimate(_numbers(fields.get("value")), probabilities=_by_value(fields.get("probabilities")))
            for name, fields in self.result.get("latent", {}).items()
        }
        return with_latent(model, point, latent)

    def curve(
        self, label: str, x: np.ndarray, height: Expr, has_band: bool = True, like: str | None = None
    ) -> list[Series]:
        """The line, and its band if that can be had. `height` is a list, and a function of the unknowns."""
        if self.command == "mmse" and has_band and height.names:
            with suppress(Failure):
                drawn = evaluate(height, {name: self.draws[name][: DRAWN_NUMBERS // len(x)] for name in height.names})
                low, middle, high = np.nanquantile(drawn, [(1 - self.level) / 2, 0.5, (1 + self.level) / 2], axis=0)
                is_affine = degree(height, height.names) <= 1
                line = evaluate(height, self.values) if is_affine else middle
                band = Series(f"{100 * self.level:g}% band", x, np.array([low, high]), "band", like or label)
                return [Series(label, x, line, like=like), band]
        series = [Series(label, x, evaluate(height, self.values), like=like)]
        some = np.unique(np.linspace(0, len(x) - 1, BAND_POINTS).round().astype(int))
        if self.command == "ml" and has_band and height.names:
            with suppress(Failure):
                words, ends = self._confidence_band(rearrange(height, lambda whole: whole[some]))
                series.append(Series(words, x[some], ends.T, "band", like or label))
        return series

    def _confidence_band(self, height: Expr) -> tuple[str, np.ndarray]:
        """The intervals that `ml` would report. Where those cost too much, they are from the standard errors."""
        words, may_be_exact = f"{100 * self.level:g}% band", self.problem.spec.intervals != "profile"
        maxima = self.maxima
        with suppress(NotConverged), budget(BAND_WORK):
            ends = confidence_intervals(self.model, maxima, {"": height}, self.level, None, may_be_exact)[""].ends
            if np.isfinite(ends).all(1).mean() > 0.9:
                return words, ends
        information = ObservedInformation(self.model, maxima)
        if not all(np.isfinite(information.of_unknowns[name]).all() for name in height.names):
            raise NotConverged("The curve has no standard errors.")
        errors = information.delta_method(height)
        steps = NormalDist().inv_cdf((1 + self.level) / 2) * np.outer(errors, [-1, 1])
        least, most = range_of(height, self.model)
        ends = np.clip(evaluate(height, self.values)[:, None] + steps, least[:, None], most[:, None])
        return f"{words}, from standard errors", ends


def _numbers(value: Any, labels: Mapping[float, str] | None = None) -> np.ndarray:
    """NaN for none."""
    if labels and value is not None:
        value = np.vectorize({label: code for code, label in labels.items()}.get)(value)
    return np.array(value, float)


def _by_value(tables: Any) -> Any:
    """A result's probabilities, whose keys are text, with numbers as numbers again."""
    if not isinstance(tables, dict):
        return tables and list(map(_by_value, tables))
    with suppress(ValueError):
        return {float(key): chance for key, chance in tables.items()}
    return tables
