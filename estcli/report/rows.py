"""The rows of an outcome: one for each component of each estimate, or of each estimator's risk."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from estcli.outcome import Outcome, Place, value_at

SHAPED = ("value", "mse", "offset", "median", "probabilities")  # fields with one entry for each component


class Row(NamedTuple):
    name: str  # `x`, or `slopes[2]`
    owner: Place  # the mapping that holds its fields
    component: Place = ()

    def place(self, field: str) -> Place:
        return (*self.owner, field, *self.component)


def rows_of(outcome: Outcome) -> Iterator[Row]:
    for name in outcome.get("estimates", {}):
        yield from _components(outcome, ("estimates", name))
    for estimator, risks in outcome.get("estimators", {}).items():
        for name in risks or {}:
            yield from _components(outcome, ("estimators", estimator, name))


def _components(outcome: Outcome, owner: Place) -> Iterator[Row]:
    fields = value_at(outcome, owner)
    shaped = next((fields[field] for field in SHAPED if fields.get(field) is not None), None)
    for index in _indices(shaped):
        yield Row(f"{owner[-1]}{list(index) if index else ''}", owner, index)


def _indices(values: Any) -> Iterator[Place]:
    if not isinstance(values, list):
        yield ()
        return
    for i, part in enumerate(values):
        yield from ((i, *rest) for rest in _indices(part))
