"""The maximum likelihood estimate, with its standard errors and intervals."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from estcli.errors import NoAnswer
from estcli.graph.expr import Expr
from estcli.graph.structure import degree, split_guards
from estcli.inference.gaussian.recognize import Jacobian
from estcli.inference.optimize import Maxima
from estcli.inference.transforms import Layout
from estcli.model.build import Problem
from estcli.model.model import Model
from estcli.options import DEFAULT_LEVEL, Options
from estcli.results import Covariance, Estimate, MlResult, Values
from estcli.solvers.mode import fields_at, mode_of, plugged_in
from estcli.solvers.quantities import range_of
from estcli.spec.suggestions import listed


def solve(problem: Problem, options: Options) -> MlResult:
    """The argmax of f(y | x) over the prior's support."""
    predictions = plugged_in(problem)
    model = predictions.model if predictions else problem.model
    side = options.side or problem.side
    level = options.level or problem.level or (DEFAULT_LEVEL if side else None)
    may_be_exact = problem.spec.intervals != "profile"
    maxima = problem.maxima.get("ml") or maxima_of(model, has_exact_bound=bool(side) and may_be_exact)
    result = MlResult(**fields_at(maxima, model, options))

    if not options.wants("estimates", "interval"):
        level = side = None
    information, intervals = ObservedInformation(model, maxima), {}
    if level:
        from estcli.solvers.intervals import intervals_of

        intervals = intervals_of(
            model, maxima, level, side, may_be_exact=may_be_exact, unordered=problem.complex_shapes
        )

    estimates: dict[str, Estimate | None] = dict(result.estimates)
    notes = [*result.notes, *information.notes(), *_priors_left_out(model)]
    if result.ties and any(interval.method == "profile" for interval in intervals.values()):
        notes.append("Each interval spans all the tied maxima.")
    for name, estimate in result.estimates.items():
        if estimate is None:
            continue
        ends, method = intervals.get(name, (None, None))
        if ends is not None and np.isnan(ends).any():
            notes.append(f"The interval of `{name}` could not be found to a known accuracy, and is left out.")
            ends = method = None
        estimates[name] = estimate._replace(se=information.standard_error(name), interval=ends, interval_method=method)

    if (problem.spec.goodness or options.goodness) and options.wants("goodness"):
        from estcli.solvers.goodness import goodness_of

        result = result._replace(goodness=goodness_of(model, maxima, options, notes))
    if options.residuals:
        from estcli.solvers.goodness.residuals import residual_columns

        result = result._replace(residuals=residual_columns(problem, maxima.points[0], result.latent, options.seed))
    result = result._replace(
        estimates=estimates,
        notes=notes,
        log_likelihood=maxima.log_value,
        aic=2 * model.penalty("aic") - 2 * maxima.log_value,
        bic=2 * model.penalty("bic") - 2 * maxima.log_value,
        covariance=information.covariance(),
        level=level,
        side=side,
    )
    return MlResult(**predictions.completed(result._asdict(), maxima.points[0], options)) if predictions else result


def maxima_of(model: Model, has_exact_bound: bool) -> Maxima:
    """A test that ends with no failure has no finite best mean life, but still bounds it."""
    try:
        return mode_of(model, model.log_likelihood())
    except NoAnswer as failure:
        from estcli.solvers.intervals.no_events import has_no_events, supremum

        if failure.reason != "not_attained" or not has_no_events(model):
            raise
        if not has_exact_bound:
            raise NoAnswer(failure.reason, f"{failure.message} With `side`, there is an exact bound.") from None
        return supremum(model)


def _priors_left_out(model: Model) -> Iterator[str]:
    names = [x.name for x in model.unknowns]
    shaped = [f.prior_of for f in model.prior_factors if f.prior_of and degree(split_guards(f.log_value)[0], names)]
    if shaped:
        priors, ranges = ("priors", "their ranges") if len(shaped) > 1 else ("prior", "its range")
        yield f"`ml` leaves out the {priors} of {listed(shaped)}, and keeps only {ranges}."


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
        errors = self.of_unknowns[name] if name in self.of_unknowns else self.delta_method(self.quantities[name])
        is_known = np.isfinite(errors)
        if is_known.all():
            return errors
        return np.where(is_known, errors, np.array(None)).tolist() if is_known.any() else None

    def delta_method(self, quantity: Expr) -> np.ndarray:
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
