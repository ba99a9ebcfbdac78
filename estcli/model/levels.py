"""Lists with one entry for each label of a column, as `per` makes them. The labels are the column's levels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from estcli.distributions.base import Distribution
from estcli.errors import Invalid
from estcli.graph.arrays import concatenate, rearrange
from estcli.graph.expr import Expr, constant
from estcli.graph.program import evaluate
from estcli.graph.structure import pick, variables
from estcli.spec import syntax
from estcli.spec.suggestions import listed, quote, suggest


class Levels:
    """In order of first appearance. The value of the `reference` is 0, so a variable has no entry for it."""

    def __init__(self, codes: np.ndarray, texts: Sequence[str], reference: syntax.Label | None = None) -> None:
        """`codes` has a number for each row's label, and `texts` that label for each number in rising order."""
        distinct, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        order = np.argsort(first)
        self.texts = [texts[i] for i in order.tolist()]
        self.first_rows, self.of_rows = first[order], np.argsort(order)[inverse]
        self.reference = None if reference is None else self._reference(reference)
        self.free_count = len(distinct) - (reference is not None)

    def _reference(self, label: syntax.Label) -> int:
        if len(self.texts) == 1:
            raise Invalid(f"The only label is {quote(self.texts[0])}, so there is nothing to compare.", label.location)
        if label.text == "first" and "first" not in self._places:
            return 0
        if label.text not in self._places:
            raise Invalid(f"{quote(label.text)} {self.unknown(label.text)}", label.location)
        return self._places[label.text]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {text: place for place, text in enumerate(self.texts)}

    @cached_property
    def _places_of_numbers(self) -> dict[float | None, int]:
        return {_number(text): place for place, text in enumerate(self.texts)}

    @property
    def are_numbers(self) -> bool:
        return None not in self._places_of_numbers

    def place(self, text: str) -> int:
        """That of a label, or -1. Where they are all numbers, 1.0 is the label 1."""
        if text in self._places:
            return self._places[text]
        return self._places_of_numbers.get(_number(text), -1) if self.are_numbers else -1

    def unknown(self, text: str) -> str:
        """The complaint about a label that isn't one of these."""
        return "is no label of `per`." + (suggest(text, self.texts) or f" Its labels are {listed(self.texts)}.")

    def with_reference(self, free: Expr) -> Expr:
        """A variable's entries, with a row of 0 for the reference."""
        if self.reference is None:
            return free
        places = np.insert(np.arange(free.size).reshape(free.shape), self.reference, free.size, axis=0)
        return rearrange(concatenate([free, constant(0)]), lambda entries: entries[places])

    def without_reference(self, x: np.ndarray) -> np.ndarray:
        return x if self.reference is None else np.delete(x, self.reference, axis=0)

    def law_of_each(self, law: Distribution) -> Distribution:
        """The law of the free entries, from one whose parameters are given for each label, or for each row."""
        rank, count = len(law.shape), len(law.shape[:-1] if law.event_shape else law.shape) and law.shape[0]
        if count == len(self.texts):
            rows = self.without_reference(np.arange(count))
        elif count == len(self.of_rows):
            rows = self.without_reference(self.first_rows)
        else:
            return law
        is_chosen = np.isin(np.arange(count), rows)

        def of_labels(x: Expr) -> Expr:
            if len(x.shape) < rank or x.shape[0] != count or is_chosen.all():
                return x
            if count > len(self.texts):
                self._check_shared(x)
            return pick(x, is_chosen) if len(x.shape) == 1 else rearrange(x, lambda whole: whole[is_chosen])

        return law.rebuilt(of_labels)

    def _check_shared(self, parameter: Expr) -> None:
        rng = np.random.default_rng(0)
        trial = evaluate(parameter, {name: rng.random(x.shape) for name, x in variables(parameter).items()})
        is_shared = np.isclose(trial, trial[self.first_rows][self.of_rows], rtol=1e-12, atol=0, equal_nan=True)
        if not is_shared.all():
            text = self.texts[self.of_rows[np.argwhere(~is_shared)[0, 0]]]
            raise Invalid(f"There is one value for the label {quote(text)}, but its rows have different parameters.")


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
