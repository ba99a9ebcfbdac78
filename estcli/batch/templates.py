"""Specs whose texts differ only in their numbers, read and built once with a variable in the place of each number."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from estcli.distributions.family import Family
from estcli.errors import Inapplicable
from estcli.graph.expr import Expr, constant, variable
from estcli.graph.program import evaluate
from estcli.graph.structure import substitute
from estcli.inference.target import Variable
from estcli.model.build import build_problem
from estcli.model.mentions import named_labels
from estcli.spec import syntax
from estcli.spec.reader import parse_spec

# Only numbers that can be read in no other way: not 007, 1,234 or 2024-03-01, nor the -2 of -2^x.
NUMBER = re.compile(
    r"((?<![\w.\-])(?<!\d,)(?:(?<=[\[(=])-|(?<=[,:] )-)?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)"
    r"(?![\w.\-]|,\d|\s*(?:\^|\*\*))"
)
PLACE = re.compile(r"number_(\d+)_")
SECTIONS = {"title", "source", "prior", "likelihood", "observation", "let", "expect"}
FEWEST = 4  # specs that are worth a template


def alike(texts: Mapping[int, str]) -> Iterator[list[int]]:
    """The sets of texts that have the same words between their numbers."""
    sets: dict[tuple[str, ...], list[int]] = {}
    for key, text in texts.items():
        if text.isascii() and not PLACE.search(text):
            sets.setdefault(tuple(NUMBER.split(text)[::2]), []).append(key)
    return (keys for keys in sets.values() if len(keys) >= FEWEST)


class Template:
    """`numbers` has the values of each variable, over the specs.

    Making one raises a Failure unless each spec is sure to be valid. The checks that the builder makes of fixed numbers
    are made here of all the specs at once, so of the laws only scalar families may use numbers that vary.
    """

    def __init__(self, path: str, texts: Sequence[str]) -> None:
        parts = [NUMBER.split(text) for text in texts]
        self.written, self.count = np.array([x[1::2] for x in parts]), len(texts)
        words, self.numbers = parts[0].copy(), dict[str, np.ndarray]()
        for place in np.flatnonzero((self.written != self.written[0]).any(0)).tolist():
            words[2 * place + 1] = name = f"number_{place}_"
            self.numbers[name] = self.written[:, place].astype(float)
        self.spec, first = parse_spec("".join(words), path), parse_spec(texts[0], path)
        _require(self.spec.keys.keys() <= SECTIONS and not first.labels and not any(named_labels(first.let)))
        _require(first.observation.keys() == first.likelihood.keys())

        here = first.keys["prior"].location
        let: dict[str, Any] = {name: syntax.Entry(name, variable(name), here) for name in self.numbers}
        self._problem = build_problem(replace(self.spec, let={**self.spec.let, **let}, observation=first.observation))
        self.model, self._expected = self._problem.model, dict[tuple[int | None, int | None], np.ndarray]()
        for x in (*(self._problem.value_of(name, here) for name in self.spec.let), *self.seen.values()):
            _require(not x.names <= self.numbers.keys() or bool(np.isfinite(self._values(x)).all()))
        for y in self.model.variables:
            self._check(y)

    @cached_property
    def seen(self) -> dict[str, Expr]:
        """Each observation, as a formula of the numbers."""
        found = {}
        for y in self.model.observed:
            seen = self.spec.observation[y.name].value
            _require(seen.values is not None and not (seen.counts or seen.left_censored or seen.right_censored))
            assert seen.values is not None
            found[y.name] = x = self._problem.compiled(seen.values)
            _require(x.shape == y.shape and x.names <= self.numbers.keys())
        return found

    def _values(self, x: Expr) -> np.ndarray:
        return np.broadcast_to(evaluate(x, self.numbers), (self.count, *x.shape))

    def _check(self, x: Variable) -> None:
        law, seen = x.distribution, self.seen.get(x.name, constant(0))
        if law.names.isdisjoint(self.numbers) and not (seen.names and law.support.is_discrete):
            return
        _require(isinstance(law, Family) and not law.event_shape and not law.support.values)
        _require(not (law.support.is_discrete and (self._values(seen) % 1).any()))

        def of_every_spec(argument: Expr) -> Expr:
            if not argument.names or not argument.names <= self.numbers.keys():
                return argument
            ones = (1,) * (len(law.shape) - len(argument.shape))
            return constant(self._values(argument).reshape(self.count, *ones, *argument.shape))

        assert isinstance(law, Family)
        law.rebuilt(of_every_spec).check_arguments()

    def expected(self, row: int, formula: syntax.Formula) -> float:
        """The value in one spec of a formula under `expect`."""
        place = formula.location.line, formula.location.column
        if place not in self._expected:
            x = substitute(self._problem.compiled(formula), self.seen)
            _require(not x.shape and x.names <= self.numbers.keys())
            self._expected[place] = self._values(x)
        return float(self._expected[place][row])

    def title(self, row: int) -> str | None:
        return self.spec.title and PLACE.sub(lambda found: self.written[row, int(found[1])], self.spec.title)


def _require(holds: bool) -> None:
    if not holds:
        raise Inapplicable("These specs must each be built.")
