"""A `moments` section -> its means and covariance."""

from __future__ import annotations

import numpy as np

from estcli.errors import Invalid
from estcli.graph.expr import Expr, describe_shape, variable
from estcli.model.assembly import Assembler
from estcli.model.problem import Moments
from estcli.model.scope import Scope
from estcli.spec import syntax
from estcli.spec.data import Data


def compile_moments(assembler: Assembler, moments: syntax.Moments) -> Moments:
    known = assembler.scope()
    names = [*moments.unknown, *moments.observed]
    if moments.samples is None:
        means, cov = _given(known, moments, names)
    else:
        means, cov = _sampled(assembler.samples(moments), moments, names)
    symbols: dict[str, Expr] = {name: variable(name, mean.shape) for name, mean in means.items()}
    assembler.check_observed({y.text: y.location for y in moments.observed})
    observation = {}
    for y in moments.observed:
        if (seen := assembler.observation(y.text)) is not None:
            observation[y.text] = _observed(known, seen, symbols[y.text])
    scope = Scope(assembler.data, assembler.labels, {**known.definitions, **symbols})
    return Moments(
        tuple(symbols[x.text] for x in moments.unknown),
        tuple(symbols[y.text] for y in moments.observed),
        np.concatenate([mean.ravel() for mean in means.values()]),
        cov,
        observation or None,
        {name: scope.numbers(entry.value) for name, entry in assembler.spec.derived.items()},
    )


def _observed(scope: Scope, seen: syntax.Observation, y: Expr) -> np.ndarray:
    if seen.values is None or seen.counts or seen.right_censored or seen.left_censored:
        raise Invalid("With `moments`, an observation is plain values.", seen.location)
    values = scope.fixed(seen.values, "An observation")
    if values.size != y.size or not np.isfinite(values).all():
        raise Invalid(
            f"Like its mean, the observation of `{y.name}` must be {describe_shape(y.shape)}, finite.", seen.location
        )
    return values.reshape(y.shape)


def _given(scope: Scope, moments: syntax.Moments, names: list[syntax.Name]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    assert moments.cov is not None
    means = {name.text: scope.fixed(moments.mean[name.text].value, "A mean") for name in names}
    cov, place = scope.fixed(moments.cov, "`cov`"), moments.cov.location
    size = sum(mean.size for mean in means.values())
    if cov.shape != (size, size):
        raise Invalid(
            f"The means hold {size} numbers, so `cov` is {size} × {size}, not {describe_shape(cov.shape)}.", place
        )
    if not all(np.isfinite(x).all() for x in (cov, *means.values())):
        raise Invalid("The means and `cov` must be finite.", moments.location)
    sd = np.sqrt(np.abs(np.diag(cov)))
    correlation = cov / np.outer(*[np.where(sd > 0, sd, 1)] * 2)
    if np.abs(correlation - correlation.T).max() > 1e-9:
        raise Invalid("`cov` is not symmetric.", place)
    if np.linalg.eigvalsh(correlation)[0] < -1e-9:
        raise Invalid("`cov` is no covariance matrix: it gives some combination a negative variance.", place)
    return means, (cov + cov.T) / 2


def _sampled(data: Data, moments: syntax.Moments, names: list[syntax.Name]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    columns = {name.text: np.atleast_1d(data.numbers(name.text, name.location)) for name in names}
    counts = {len(column) for column in columns.values()}
    if len(counts) > 1 or min(counts) < 2:
        raise Invalid("`samples` needs at least two rows, and as many for every variable.", moments.location)
    table = np.hstack([column.reshape(len(column), -1) for column in columns.values()])
    return {name: np.asarray(column.mean(0)) for name, column in columns.items()}, np.cov(table.T)
