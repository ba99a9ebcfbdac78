"""The maximum likelihood estimate, with its standard errors and profile intervals."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr
from estcli.inference.gaussian.recognize import Jacobian
from estcli.inference.optimize import Maxima
from estcli.inference.transforms import Layout
from estcli.model.build import Problem
from estcli.model.model import Model
from estcli.options import DEFAULT_LEVEL, Options
from estcli.results import Covariance, Estimate, MlResult, Values
from estcli.solvers.mode import fields_at, mode_of
from estcli.solvers.quantities import range_of

LEAST_DEPTH = 1e-12  # a one-sided level of 1/2 asks for no fall at all, which rounding would blur


def solve(problem: Problem, options: Options) -> MlResult:
    """The argmax of f(y | x) over the prior's support."""
    model = problem.model
    maxima = mode_of(model, model.log_likelihood())
    result = MlResult(**fields_at(maxima, model, options))

    side = options.side or problem.side
    level = options.level or problem.level or (DEFAULT_LEVEL if side else None)
    if not options.wants("estimates", "interval"):
        level = side = None
    information = ObservedInformation(model, maxima)
    intervals = _profile_intervals(model, maxima, level, side) if level else {}

    estimates: dict[str, Estimate | None] = dict(result.estimates)
    notes = [*result.notes, *information.notes()]
    if intervals and result.ties:
        notes.append("Each interval spans all the tied maxima.")
    for name, estimate in result.estimates.items():
        if estimate is None:
            continue
        interval = intervals.get(name)
        if interval is not None and np.isnan(interval).any():
            notes.append(f"The interval of `{name}` could not be found to a known accuracy, and is left out.")
            interval = None
        estimates[name] = estimate._replace(se=information.standard_error(name), interval=interval)

    return result._replace(
        estimates=estimates,
        notes=notes,
        log_likelihood=maxima.log_value,
        aic=2 * model.penalty("aic") - 2 * maxima.log_value,
        bic=2 * model.penalty("bic") - 2 * maxima.log_value,
        covariance=information.covariance(),
        level=level,
        side=side,
    )


class ObservedInformation:
    """The inverse of minus the log likelihood's Hessian, as R R', over the components at which that is regular."""

    def __init__(self, model: Model, maxima: Maxima) -> None:
        self.model, self.maxima = model, maxima
        self.layout = Layout([x.symbol for x in model.unknowns])
        self.quantities = model.reported
        root = maxima.covariance_root
        self.root = np.full((self.layout.size, 1), np.nan) if root is None else root
        self.is_regular = ~np.isnan(self.root).any(1)
        self.of_unknowns = self.layout.split(np.linalg.norm(self.root, axis=1))

    def covariance(self) -> Covariance | None:
        if not self.is_regular.any():
            return None
        root = self.root[self.is_regular]
        return Covariance(list(np.array(self.layout.labels)[self.is_regular]), root @ root.T)

    def standard_error(self, name: str) -> Values:
        """None in the place of one that doesn't exist."""
        if not self.is_regular.any():
            return None
        errors = self.of_unknowns[name] if name in self.of_unknowns else self._delta_method(self.quantities[name])
        is_known = np.isfinite(errors)
        if is_known.all():
            return errors
        return np.where(is_known, errors, np.array(None)).tolist() if is_known.any() else None

    def _delta_method(self, quantity: Expr) -> np.ndarray:
        """|R' grad g|. It says nothing where g moves with an irregular component, or is level at the estimate."""
        if quantity.is_constant:
            return np.zeros(quantity.shape)
        slopes = Jacobian(quantity, self.layout).at(self.maxima.points[0])
        errors = np.linalg.norm(np.tensordot(self.root[self.is_regular].T, slopes[self.is_regular], 1), axis=0)
        least, most = range_of(quantity, self.model) if not errors.all() else (-np.inf, np.inf)
        is_silent = (slopes[~self.is_regular] != 0).any(0) | ((errors == 0) & (least != most))
        return np.where(is_silent, np.nan, errors)

    def notes(self) -> Iterator[str]:
        kinds = [np.full(x.shape, not x.distribution.support.is_discrete) for x in self.model.unknowns]
        is_lacking = (self.layout.join(kinds) > 0) & ~self.is_regular
        if is_lacking.any():
            place = "on a boundary" if self.maxima.on_boundary else "at a kink, or flat on top"
            yield f"The maximum is {place}, so there is no standard error for {self.layout.named(is_lacking)}."
        if self.is_regular.any() and not self.is_regular.all():
            yield "The standard errors take the unknowns that have none as known."


def _profile_intervals(model: Model, maxima: Maxima, level: float, side: str | None) -> dict[str, np.ndarray]:
    """Where the signed root of twice the fall in the profile is within the normal quantiles of the level.

    A one-sided bound runs to the end of the quantity's range. A label has no interval, and nor has an event.
    """
    from statistics import NormalDist

    labelled = {x.name for x in model.unknowns if x.labels}
    quantities = {name: x for name, x in model.reported.items() if name not in model.events}
    joined = concatenate(list(quantities.values()))
    is_one_sided = side in ("lower", "upper")
    quantile = NormalDist().inv_cdf(level if is_one_sided else (1 + level) / 2)
    assert maxima.extent is not None
    ends = maxima.extent(joined, max(quantile**2 / 2, LEAST_DEPTH))
    if is_one_sided:
        least, most = range_of(joined, model)
        low, high = ends.T if quantile >= 0 else ends.T[::-1]
        ends = np.column_stack([low, most] if side == "lower" else [least, high])
    parts = np.split(ends, np.cumsum([x.size for x in quantities.values()])[:-1])
    return {
        name: part.reshape(*x.shape, 2)
        for (name, x), part in zip(quantities.items(), parts, strict=True)
        if name not in labelled
    }
