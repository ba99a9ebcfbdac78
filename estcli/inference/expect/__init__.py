"""E[g] over variables that are drawn in ancestral order. This is the one place that chooses a method.

`closed_forms` remove what they can. What is left is listed, or integrated along a line, in `exact`; or given to the
cubature; or else averaged by `simulation`. A quantity may hold costly parts, which `integrand` defines and evaluates.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from estcli.graph.expr import Array, Expr
from estcli.inference.expect.closed_forms import MOMENTS, Problem, simplified
from estcli.inference.expect.exact import exact_means
from estcli.inference.expect.integrand import NEGLIGIBLE, TOLERANCE, Expected, Integrand, costly, evaluate_rows
from estcli.inference.montecarlo.importance import Parts
from estcli.inference.target import Variable, ancestors_first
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
    groups: dict[tuple[Variable, ...], dict[int, Problem]] = {}
    for i, problem in enumerate(simplified(variables, quantities)):
        if problem.quantity.is_constant:
            value = problem.quantity.value
            found[i] = Expected(value, CLOSED_FORM_ERROR * np.abs(value), np.zeros(np.shape(value)), MOMENTS)
        else:
            groups.setdefault(problem.variables, {})[i] = problem
    for used, problems in groups.items():
        # A quantity that uses the ancestors too can't be averaged over the marginal, and must not hold up the others.
        given = log_marginal.names if log_marginal is not None else frozenset()
        marginal = {i for i, problem in problems.items() if problem.quantity.names == given}
        for chosen, log_density in ((sorted(marginal), log_marginal), (sorted(problems.keys() - marginal), None)):
            if chosen:
                integrand = Integrand(
                    [problems[i].quantity for i in chosen], [units.get(quantities[i], 0.0) for i in chosen], log_density
                )
                found.update(zip(chosen, exact_means(used, integrand, options), strict=False))
    return found
