"""A fit over its data. This is the one place that chooses how each observed variable is shown."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from estcli.errors import Invalid, NotConverged
from estcli.inference.target import Variable
from estcli.picture import Picture
from estcli.solvers.pictures.covariates import MOST_ROWS, Covariate, Design, asked_covariate
from estcli.solvers.pictures.fitted import Fitted
from estcli.solvers.pictures.regression import Regression
from estcli.solvers.pictures.samples import histogram, quantile_plot, survival

MIN_DRAWS, MIN_HISTOGRAM = 3, 8
MAX_PICTURES = 3  # observed variables that are shown


def fit_pictures(fit: Fitted, shown: Collection[str] = ()) -> list[Picture]:
    """Of the variables that aren't `shown` elsewhere. None where some unknown has no estimate."""
    asked = asked_covariate(fit, fit.options.plot_x) if fit.options.plot_x else None
    lists = [
        y for y in fit.model.observed if 1 <= len(y.shape) <= 2 and y.shape[0] >= MIN_DRAWS and y.name not in shown
    ]
    if not (lists and fit.model.observation):
        return []
    try:
        _ = fit.values
    except NotConverged:
        return []
    return [picture for y in lists[:MAX_PICTURES] for picture in _of_variable(fit, y, asked)]


def _of_variable(fit: Fitted, y: Variable, asked: Covariate | None) -> Iterator[Picture]:
    asked = asked if asked and asked.values.shape == y.shape[:1] else None
    design = Design(fit, y, asked)
    law, seen = y.distribution.given(design.values), design.seen
    if seen.is_censored and len(y.shape) == 1:
        yield survival(design)
    if asked or law.shape or len(y.shape) > 1:
        if not y.labels or len(y.labels) == 2:
            yield from _regressions(design, asked)
    elif not seen.is_censored and (seen.counts is not None or y.symbol.size >= MIN_HISTOGRAM):
        yield histogram(design, law)
        if not law.support.is_discrete:
            yield quantile_plot(design, law)


def _regressions(design: Design, asked: Covariate | None) -> list[Picture]:
    """A vector whose entries have no laws of their own has no residuals to show."""
    try:
        regression = Regression(design)
    except Invalid:
        return []
    sample = f" ({MOST_ROWS:,} of {design.y.shape[0]:,} rows)" * (design.y.shape[0] > len(design.rows) == MOST_ROWS)
    return [picture._replace(title=picture.title + sample) for picture in regression.pictures(asked)]
