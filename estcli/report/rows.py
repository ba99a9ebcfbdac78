"""The rows of an outcome: one for each component of each estimate, or of each estimator's risk."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from estcli.outcome import Outcome, Place, shape_of, value_at

SHAPED = ("value", "mse", "offset", "median", "probabilities")  # fields with one entry for each component
MOST_COMPONENTS = 20  # that a table shows of one name
FIRST, LAST = 5, 2  # those that it shows of a longer list


class Row(NamedTuple):
    name: str  # `x`, `slopes[2]` or `d[north]`
    owner: Place  # the mapping that holds its fields
    component: Place = ()
    skipped: int = 0  # how many components are left out just before this one

    def place(self, field: str) -> Place:
        return (*self.owner, field, *self.component)


def rows_of(outcome: Outcome, *, is_brief: bool = False) -> Iterator[Row]:
    """Every row or, in brief, only the first and last of a long list."""
    for name, fields in outcome.get("estimates", {}).items():
        yield from _components(outcome, ("estimates", name), fields.get("labels"), is_brief)
    for estimator, risks in outcome.get("estimators", {}).items():
        for name in risks or {}:
            yield from _components(outcome, ("estimators", estimator, name), _labels(outcome, name), is_brief)


def bound_rows(outcome: Outcome, *, is_brief: bool = False) -> Iterator[Row]:
    """Those of `crlb`, whose owner holds the bound itself."""
    bounds = {"crlb": {name: {"value": bound} for name, bound in outcome.get("crlb", {}).items()}}
    for name in bounds["crlb"]:
        yield from _components(bounds, ("crlb", name), _labels(outcome, name), is_brief)


def _labels(outcome: Outcome, name: str) -> Sequence[str] | None:
    return value_at(outcome, ("labels", name))


def _components(outcome: Outcome, owner: Place, labels: Sequence[str] | None, is_brief: bool) -> Iterator[Row]:
    fields = value_at(outcome, owner)
    shape = shape_of(next((fields[field] for field in SHAPED if fields.get(field) is not None), None))
    size = math.prod(shape)
    skipped = size - FIRST - LAST if is_brief and size > MOST_COMPONENTS else 0
    for position in chain(range(FIRST), range(size - LAST, size)) if skipped else range(size):
        index = tuple(position // math.prod(shape[axis + 1 :]) % shape[axis] for axis in range(len(shape)))
        steps = (labels[index[0]], *index[1:]) if labels and index else index
        name = f"{owner[-1]}[{', '.join(map(str, steps))}]" if steps else str(owner[-1])
        yield Row(name, owner, index, skipped if position == size - LAST else 0)
