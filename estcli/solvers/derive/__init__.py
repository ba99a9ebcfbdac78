"""Each estimator as a formula of the observation.

A `search` asks the problem's `algebra` for each formula, and keeps it only if it passes the `checks` against the
`numerical` solvers. Those run at several `settings` of the letters, and at `observations` spread over the range.
`sheet` lays out the result, with a table of values where there is no formula, and `pictures` draws it.
"""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from estcli.errors import Inapplicable, Invalid
from estcli.options import Options
from estcli.results import DeriveResult

if TYPE_CHECKING:
    from estcli.model.build import Problem


def solve(problem: Problem, options: Options) -> DeriveResult:
    """What a book would work out. The cheapest come first, since they all share one limit on the work."""
    if problem.spec.has_chain:
        raise Inapplicable("`derive` writes no formulas for sequences, whose estimators are recursions. Use `solve`.")
    for name, entry in problem.spec.latent.items():
        raise Inapplicable(
            f"`derive` writes no formulas with latent variables. Under `prior`, `{name}` gives the same `mmse` and"
            " `lmmse`.",
            entry.location,
        )
    if find_spec("sympy") is None:
        raise Invalid("`derive` needs SymPy. Install the extra `derive`, or: pip install sympy")
    from estcli.solvers.derive.search import Search
    from estcli.solvers.derive.sheet import result_of

    for name, entry in problem.spec.prior.items():
        if entry.value.reference:
            raise Inapplicable(f"`derive` numbers every entry, so leave `reference` out of `{name}`.", entry.location)
        if entry.value.circular:
            raise Inapplicable(
                f"`derive` has no formulas on a circle. Leave `circular` out of `{name}`.", entry.location
            )
    search = Search(problem, options)
    if problem.complex_shapes:
        name = next(iter(problem.complex_shapes))
        raise Inapplicable(f"`derive` writes real formulas, and `{name}` is complex. State its two parts apart.")
    if search.has_test:
        search.log_ratio()
        search.rule()
    if search.has_model or problem.moments is not None:
        search.estimator("lmmse")
        search.mse("lmmse")
    if search.has_model:
        search.estimator("map")
        search.estimator("ml")
        search.evidence()
        search.posterior()
        search.estimator("mmse")
        for estimator in ("ml", "map", "mmse") if options.wants("mse") else ():
            search.mse(estimator)
    return result_of(search)
