"""The generalised test between nested normal linear models, whose law is the same wherever the null is fitted.

Let the alternative have p free directions of the mean, q more than the null. With known noise, 2 log L is chi-squared
on q degrees of freedom. With noise of unknown scale, 1 - exp(-2 log L / n) is Beta(q/2, (n - p)/2): the F test.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.base import ROUNDING, Chance, Detector, Law, Split
from estcli.detection.observed import has_counts, versions
from estcli.detection.plain import Equivalent, equivalent
from estcli.detection.thresholds import Threshold
from estcli.distributions.catalogue import make_family
from estcli.graph.arrays import broadcast, concatenate
from estcli.graph.expr import Expr, constant
from estcli.graph.program import Program
from estcli.graph.structure import degree
from estcli.inference.gaussian.law import covariance_of
from estcli.inference.gaussian.least_squares import Span
from estcli.inference.gaussian.recognize import affine_form
from estcli.inference.target import Variable
from estcli.inference.transforms import Layout
from estcli.method import Method
from estcli.model.model import Model

MOST_ENTRIES = 3e7  # of a design matrix
DEPENDENT, INDEPENDENT = 1e-13, 1e-9  # singular values between these leave the rank in doubt
BETA_ACCURACY, GAMMA_ACCURACY = 1e-11, 1e-13  # of the incomplete functions
REASON = "Both hypotheses are normal linear models, so the ratio has a known law at any size."
_SIZES = np.geomspace(1e-12, 1e12, 49)
_PROBES = np.concatenate([[-np.inf], -_SIZES[::-1], [0], _SIZES, [np.inf]])


class _LinearModel(NamedTuple):
    """The mean is `offset` plus any combination of the `directions`."""

    offset: np.ndarray
    directions: Span
    variances: np.ndarray  # in units of the first, where the scale is free
    has_free_scale: bool


class NestedLaw(Law):
    """That of log L under the null, from the degrees of freedom between the models.

    Where the noise's scale is free, it also needs those of the larger model's residuals, and the count of numbers.
    """

    def __init__(self, between: int, residual: int | None = None, size: int = 0) -> None:
        self.between, self.residual, self.size = between, residual, size
        scale = size / residual if residual else 1
        self.centre, self.spread = scale * between / 2, scale * (between / 2) ** 0.5

    def detector(self) -> Detector:
        name = f"exact {'F' if self.residual else 'chi-squared'} law of nested linear models"
        return Detector(Method(name, REASON), [self])

    def plain_rule(self, threshold: Threshold, observed: float | None) -> Equivalent | None:
        """On F or chi-squared, or for one degree of freedom on their roots, Student's t and the normal z."""

        def statistic(log_ratio: float) -> float:
            log_ratio = max(log_ratio, 0)
            square = (
                self.residual * np.expm1(2 * log_ratio / self.size) / self.between if self.residual else 2 * log_ratio
            )
            return float(np.sqrt(square) if self.between == 1 else square)

        if not 0 < threshold.t < np.inf:
            return None
        names = ("abs(t)", "F") if self.residual else ("abs(z)", "chi-squared")
        edge = statistic(threshold.t)
        error = statistic(threshold.t + threshold.error) - edge + ROUNDING * edge
        seen = None if observed is None else statistic(observed)
        return equivalent(names[self.between > 1], [[edge, np.inf]], [[error, 0.0]], seen)

    def split(self, t: float) -> Split:
        accuracy = BETA_ACCURACY + ROUNDING * self.size if self.residual else GAMMA_ACCURACY
        below, above = (Chance.of_log(log, accuracy) for log in self._log_tails(max(t, 0)))
        return Split(below, Chance(), above, is_atom=False)

    def _log_tails(self, t: float) -> list[float]:
        if not self.residual:
            return _log_tails("chi_squared", [self.between], 2 * t)
        # Whichever share of the null's squared residuals is the smaller keeps its digits.
        halves = [self.between / 2, self.residual / 2]
        explained = -np.expm1(-2 * t / self.size)
        if explained < 0.5:
            return _log_tails("beta", halves, explained)
        return _log_tails("beta", halves[::-1], np.exp(-2 * t / self.size))[::-1]


def _log_tails(family: str, parameters: Sequence[float], x: float) -> list[float]:
    law = make_family(family, [constant(parameter) for parameter in parameters], {})
    return [float(tail(constant(x)).value) for tail in (law.log_cdf, law.log_survival)]


def nested_linear(models: Sequence[Model]) -> NestedLaw | None:
    if has_counts(models[0]) or any(model.latent for model in models):
        return None
    null, alternative = map(_linear_model, models, zip(*versions(models), strict=True))
    if null is None or alternative is None or not _is_nested(null, alternative):
        return None
    size, rank = alternative.offset.size, alternative.directions.rank
    between, residual = rank - null.directions.rank, size - rank if null.has_free_scale else None
    return None if 0 in (between, residual) else NestedLaw(between, residual, size)


def are_same_linear(models: Sequence[Model]) -> bool:
    first, second = map(_linear_model, models, zip(*versions(models), strict=True))
    return first is not None and second is not None and _is_nested(first, second) and _is_nested(second, first)


def is_half_line(x: Variable) -> bool:
    """Whether it may take every value between the ends of its support."""
    low, high = x.distribution.support[:2]
    return bool(_allowed(x)[(low.value < _PROBES) & (high.value > _PROBES)].all())


def _linear_model(model: Model, observed: Sequence[Variable]) -> _LinearModel | None:
    forms = [form for y in observed if (form := y.distribution.gaussian()) and not y.distribution.support.is_discrete]
    if len(forms) < len(observed):
        return None
    mean = concatenate([broadcast(form.mean, y.shape) for form, y in zip(forms, observed, strict=True)])
    variances = concatenate([covariance_of(form) for form in forms])
    slopes = [x for x in model.unknowns if x.name in mean.names]
    scales = [x for x in model.unknowns if x.name in variances.names]
    if sorted([*mean.names, *variances.names]) != sorted(x.name for x in model.unknowns):
        return None
    if degree(mean, mean.names) > 1 or not all(map(is_unbounded, slopes)):
        return None
    noise, design = up_to_scale(variances, scales), _design(mean, slopes)
    return None if noise is None or design is None else _LinearModel(*design, noise, bool(scales))


def is_unbounded(x: Variable) -> bool:
    return bool(_allowed(x).all())


def _allowed(x: Variable) -> np.ndarray:
    """Which of the probes the unknown may take, whatever the others are."""
    support, log_allowed = x.distribution.support, x.distribution.log_allowed(x.symbol)
    if support.is_discrete or support.ties_entries or x.distribution.names:
        return np.zeros(len(_PROBES), bool)
    points = np.multiply.outer(np.clip(_PROBES, -1e300, 1e300), np.ones(x.shape))
    logs = Program(log_allowed, over=[x.symbol])({x.name: points})[0]
    return np.asarray((logs == 0).reshape(len(_PROBES), -1).all(1))


def up_to_scale(variances: Expr, scales: Sequence[Variable]) -> np.ndarray | None:
    """The variances if they are known, or their proportions if one unknown scales them all by any positive factor."""
    if not scales:
        return variances.value
    if len(scales) > 1 or scales[0].shape or variances.size * len(_PROBES) > MOST_ENTRIES:
        return None
    probes = _PROBES[_allowed(scales[0])]
    found = Program(variances)({scales[0].name: probes})[0]
    if not ((found[:, 0] == 0).any() and (found[:, 0] == np.inf).any()):
        return None
    found = found[(found[:, 0] > 1e-200) & (found[:, 0] < 1e200)]
    proportions = found / found[:, :1]
    return proportions[0] if len(found) > 1 and np.allclose(proportions, proportions[0], 1e-13, 0) else None


def _design(mean: Expr, slopes: Sequence[Variable]) -> tuple[np.ndarray, Span] | None:
    layout = Layout([x.symbol for x in slopes])
    if mean.size * layout.size > MOST_ENTRIES:
        return None
    offset, columns = affine_form(mean, layout)
    directions = Span(columns, DEPENDENT)
    return (offset, directions) if (directions.sizes >= INDEPENDENT).all() else None


def _is_nested(null: _LinearModel, alternative: _LinearModel) -> bool:
    if null.has_free_scale != alternative.has_free_scale or null.variances.shape != alternative.variances.shape:
        return False
    directions = np.vstack([null.directions.basis, null.offset - alternative.offset])
    outside = alternative.directions.outside(directions)
    is_within = np.linalg.norm(outside, axis=1) <= 1e-11 * np.linalg.norm(directions, axis=1)
    return bool(is_within.all() and np.allclose(null.variances, alternative.variances, 1e-13, 0))
