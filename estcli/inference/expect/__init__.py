"""E[g] over variables that are drawn in ancestral order. This is the one place that chooses a method.

`closed_forms` remove what they can. What is left is listed, or integrated along a line, in `exact`; or given to the
cubature; or else averaged by `simulation`, which `unseen` guards against what is too rare to draw. A quantity may hold
costly parts, which `integrand` defines and evaluates.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from estcli.distributions.tables import Exact
from estcli.graph.arithmetic import square
from estcli.graph.expr import Array, Expr
from estcli.inference.expect.closed_forms import MOMENTS, simplified
from estcli.inference.expect.exact import exact_means
from estcli.inference.expect.integrand import (
    NEGLIGIBLE,
    TOLERANCE,
    Expected,
    Integrand,
    costly,
    evaluate_rows,
    is_costly,
)
from estcli.inference.montecarlo.importance import Parts
from estcli.inference.target import Variable, ancestors_first, without_atoms
from estcli.options import Options

__all__ = ["NEGLIGIBLE", "TOLERANCE", "Expected", "costly", "evaluate_rows", "expect"]

CLOSED_FORM_ERROR = 1e-11  # relative: a law's moments may themselves be integrals


def expect(
    variables: Sequence[Variable],
    quantities: Sequence[Expr],
    options: Options,
    *,
    units: Mapping[Expr, Array] | None = None,
    log_marginal: Expr | None = None,
    equal_means: Mapping[Expr, Expr] | None = None,
    proposals: Callable[[], Sequence[Parts]] = tuple,
) -> list[Expected]:
    """The mean of each quantity. Those that must be sampled all get the same draws.

    An error is judged beside the mean size of its quantity, or beside its entry in `units` if that is greater. Costly
    quantities of variables that have ancestors are exact only with `log_marginal`, the log density of those variables
    alone. Quantities that are found exactly are control variates for the rest, as is a value of `equal_means` whose
    key's mean is exact. `proposals` gives other laws of all the variables, under which the quantities are often large.
    """
    if clipped := [x for x in variables if x.distribution.support.atoms]:
        before, put = without_atoms(variables)
        named = [replace(x, distribution=Exact(put(x.symbol))) for x in clipped]  # a costly part asks for it by name
        new = {g: g if is_costly(g) else put(g) for g in (*quantities, *(units or {}))}
        units = {new[g]: unit for g, unit in (units or {}).items()}
        return expect([*before, *named], [new[g] for g in quantities], options, units=units)
    found = _exactly(variables, quantities, units or {}, log_marginal, options)
    if sampled := [i for i in range(len(quantities)) if i not in found]:
        from estcli.inference.expect.simulation import simulated_means

        names = {
            x.name for x in ancestors_first(variables, of=set[str]().union(*(quantities[i].names for i in sampled)))
        }
        pairs = dict(equal_means or {})
        extra = [g for g in pairs if g not in quantities]
        known = {quantities[i]: mean for i, mean in found.items()}
        known |= {extra[i]: mean for i, mean in _exactly(variables, extra, {}, None, options).items()}
        controls = [
            pairs.get(g, g) - mean.value
            for g, mean in known.items()
            if g.names and g.names <= names and np.isfinite(mean.value).all() and not mean.undefined.any()
        ]
        integrand = Integrand(
            [quantities[i] for i in sampled],
            [(units or {}).get(quantities[i], 0.0) for i in sampled],
            controls=controls,
        )
        found.update(zip(sampled, simulated_means(variables, integrand, proposals(), options), strict=True))
    return [found[i] for i in range(len(quantities))]


def _exactly(
    variables: Sequence[Variable],
    quantities: Sequence[Expr],
    units: Mapping[Expr, Array],
    log_marginal: Expr | None,
    options: Options,
) -> dict[int, Expected]:
    """The means that need no simulation, by their places. Those over the same variables share their points."""
    found: dict[int, Expected] = {}
    problems = [simplified(variables, g) for g in quantities]
    groups: dict[tuple[tuple[Variable, ...], Expr | None], list[int]] = {}
    for i, (used, g, _, rounding) in enumerate(problems):
        if g.is_constant:
            rounding = rounding * (2 * np.sqrt(g.value) if quantities[i].op is square else 1)
            found[i] = Expected(g.value, CLOSED_FORM_ERROR * np.abs(g.value) + rounding, np.zeros(g.shape), MOMENTS)
        else:
            is_marginal = log_marginal is not None and g.names == log_marginal.names
            groups.setdefault((used, log_marginal if is_marginal else None), []).append(i)
    for (used, log_density), places in groups.items():
        sizes = [units.get(quantities[i], 0.0) for i in places]
        means = exact_means(used, Integrand([problems[i].quantity for i in places], sizes, log_density), options)
        for i, mean in zip(places, means, strict=False):
            if not (problems[i].uses_moments and np.any(mean.undefined > NEGLIGIBLE)):
                found[i] = mean
    return found
