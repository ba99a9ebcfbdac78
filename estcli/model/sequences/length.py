"""How many steps a sequence has."""

from __future__ import annotations

from collections.abc import Sequence

from estcli.errors import Invalid, Location
from estcli.graph.expr import constant
from estcli.model.formulas import Formulas, located
from estcli.model.functions import whole_number
from estcli.model.mentions import mentions
from estcli.spec import syntax

MOST_STEPS = 10_000_000


def step_count(
    scope: Formulas, steps: syntax.Formula | None, seen: Sequence[syntax.Observation], location: Location | None
) -> int:
    """What the spec says, or else the most rows that are observed of any variable."""
    if steps is not None:
        with located(location := steps.location):
            count = whole_number(constant(scope.number(steps, "`steps`")), "`steps`", 1)
    else:
        count = max((observed_rows(scope, x) for x in seen), default=0)
    if not count:
        raise Invalid("No list is observed, so the length of this sequence is not known. Add `steps: 100`.", location)
    if count > MOST_STEPS:
        raise Invalid(f"There are {count:,} steps, and the limit is {MOST_STEPS:,}.", location)
    return count


def observed_rows(scope: Formulas, seen: syntax.Observation) -> int:
    """Words may be labels, and columns may have gaps, so neither is compiled."""
    formula = seen.values or seen.at_least or seen.at_most
    if formula is None:
        return 0
    formula = scope.meaning(formula)
    if isinstance(formula, syntax.Listing):
        return len(formula.items)
    if header := scope.header(formula):
        return scope.data.length(header)
    if isinstance(formula, syntax.Name) and not scope.defines(formula.text):
        return 0
    gaps = [scope.data.unobserved(name) for name in mentions(formula)]
    return next((len(x) for x in gaps if x is not None), 0) or (*scope.compile(formula).shape, 0)[0]
