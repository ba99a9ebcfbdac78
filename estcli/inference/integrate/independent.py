"""The product of the measures of independent blocks of unknowns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.expr import Array, Expr
from estcli.graph.program import evaluate
from estcli.graph.structure import entry, rewrite, substitute
from estcli.inference.integrate.measure import Approximation, Expectation, Measure, totals_disagree
from estcli.inference.target import Target, Variable
from estcli.method import Method, joined

MOST_ENTRIES = 256  # of a quantity that is taken apart

SEPARATE = Method("independent blocks", "No factor of the density ties the blocks, so each is integrated on its own.")

Normalize = Callable[[Target, Sequence[Expr]], Measure]


class _Part(NamedTuple):
    """Some entries of a quantity, and the blocks that they use."""

    quantity: Expr
    blocks: frozenset[int]


class Independent(Measure):
    """`lists` gives each list whose entries are unknowns of their own, in terms of those.

    A quantity of several blocks gets the measure of just those, from `normalize_together`, when it is first asked for.
    """

    def __init__(
        self,
        blocks: Sequence[Target],
        lists: Mapping[str, Expr],
        quantities: Sequence[Expr],
        normalize: Normalize,
        normalize_together: Normalize,
    ) -> None:
        self._blocks, self._lists, self._normalize_together = blocks, lists, normalize_together
        self._block_of = {x.name: i for i, block in enumerate(blocks) for x in block.unknowns}
        self._parts = cache(self._take_apart)
        self._declared = [part for quantity in quantities for part in self._parts(quantity)]
        self._measures = {
            frozenset([i]): normalize(block, self._quantities_of(frozenset([i]))) for i, block in enumerate(blocks)
        }
        self._separate = list(self._measures.values())
        self.is_sampled = any(measure.is_sampled for measure in self._separate)

    @property
    def method(self) -> Method:  # type: ignore[override]
        methods = [measure.method for measure in self._measures.values()]
        steps = dict.fromkeys(step for x in methods for step in x.removeprefix(f"{SEPARATE}: ").split("; "))
        return Method(f"{SEPARATE}: {'; '.join(steps)}", *joined("", [SEPARATE, *methods]).reasons)

    @property
    def notes(self) -> Sequence[str]:  # type: ignore[override]
        return list(dict.fromkeys(note for measure in self._measures.values() for note in measure.notes))

    def _take_apart(self, quantity: Expr) -> list[_Part]:
        """Entry by entry, if then each uses one block."""

        def part(x: Expr) -> _Part:
            return _Part(x, frozenset(self._block_of[name] for name in x.names) or frozenset([0]))

        whole = part(rewrite([substitute(quantity, self._lists)], _picked)[0] if self._lists else quantity)
        if len(whole.blocks) == 1 or quantity.size > MOST_ENTRIES:
            return [whole]
        entries = [part(entry(whole.quantity, i)) for i in range(quantity.size)]
        if not quantity.shape or all(len(x.blocks) == 1 for x in entries):
            return entries
        return [whole]

    def _quantities_of(self, blocks: frozenset[int]) -> list[Expr]:
        return [part.quantity for part in self._declared if part.blocks == blocks and part.quantity.names]

    def _measure(self, blocks: frozenset[int]) -> Measure:
        if blocks not in self._measures:
            self._measures[blocks] = self._together(blocks, self._quantities_of(blocks))
        return self._measures[blocks]

    def _together(self, blocks: frozenset[int], quantities: Sequence[Expr]) -> Measure:
        """Each block alone may show a peak that is missed among several. The totals then disagree."""
        targets = [self._blocks[i] for i in sorted(blocks)]
        unknowns = tuple(x for target in targets for x in target.unknowns)
        factors = tuple(factor for target in targets for factor in target.factors)
        start = {name: value for target in targets for name, value in target.start.items()}
        measure = self._normalize_together(Target(unknowns, factors, start), quantities)
        if not measure.is_sampled:
            apart = _summed([self._separate[i].log_total() for i in blocks])
            if totals_disagree(apart, measure.log_total()):
                raise NotConverged("The integral over several independent unknowns missed some of their mass.")
        return measure

    def _ask(self, quantity: Expr, ask: Callable[[Measure, Expr], Sequence], *extra: int) -> list[np.ndarray]:
        """The fields of the parts' answers, each put together in the quantity's shape and any further axes."""
        answers = [ask(self._measure(part.blocks), part.quantity) for part in self._parts(quantity)]
        if len(answers) == 1 and self._parts(quantity)[0].quantity.shape == quantity.shape:
            return list(answers[0])
        return [np.reshape(field, (*quantity.shape, *extra)) for field in zip(*answers, strict=True)]

    def log_total(self) -> Approximation:
        return _summed([measure.log_total() for measure in self._separate])

    def expect(self, quantity: Expr) -> Expectation:
        def ask(measure: Measure, x: Expr) -> Expectation:
            found = Expectation(x.value, 0.0, 0.0) if x.is_constant else measure.expect(x)
            return Expectation(*(np.broadcast_to(field, x.shape) for field in found))

        return Expectation(*self._ask(quantity, ask))

    def probability(self, chance: Expr) -> Approximation:
        return Approximation(*self._ask(chance, lambda measure, x: measure.probability(x)))

    def quantiles(self, quantity: Expr, probabilities: Sequence[float]) -> Approximation:
        found = self._ask(quantity, lambda measure, x: measure.quantiles(x, probabilities), len(probabilities))
        return Approximation(*found)

    def covariance(self, quantities: Sequence[Expr]) -> Approximation:
        parts = [part for quantity in quantities for part in self._parts(quantity)]
        sets = list(dict.fromkeys(part.blocks for part in parts))
        every = frozenset[int]().union(*sets)
        if sum(map(len, sets)) > len(every):  # they overlap
            entries = [part.quantity for part in parts]
            return self._together(every, entries).covariance(entries)
        set_of = np.repeat(
            [sets.index(part.blocks) if part.quantity.names else -1 for part in parts],
            [part.quantity.size for part in parts],
        )
        matrix, error = np.zeros((len(set_of), len(set_of))), 0.0
        for i, blocks in enumerate(sets):
            varying = [part.quantity for part in parts if part.blocks == blocks and part.quantity.names]
            if varying:
                found = self._measure(blocks).covariance(varying)
                matrix[np.ix_(set_of == i, set_of == i)], error = found.value, max(error, found.error)
        return Approximation(matrix, error)

    def probabilities(self, unknown: Variable) -> list[dict[float, float]] | None:
        tables: list[dict[float, float]] = []
        for part in self._parts(unknown.symbol):
            (block,) = part.blocks
            (x,) = (x for x in self._blocks[block].unknowns if x.name in part.quantity.names)
            found = self._separate[block].probabilities(x)
            if found is None:
                return None
            tables += found
        return tables

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        draws = {name: x for measure in self._separate for name, x in measure.draw(rng, count).items()}
        return draws | {name: evaluate(entries, draws) for name, entries in self._lists.items()}


def _picked(node: Expr) -> Expr:
    """One entry of a list, as a formula of only what that entry uses."""
    if node.shape or node.op is None or not node.op.moves_entries or len(node.args) > 1:
        return node
    (whole,) = node.args
    return entry(whole, int(node.op.value(np.arange(whole.size, dtype=float).reshape(whole.shape))))


def _summed(terms: Sequence[Approximation]) -> Approximation:
    return Approximation(*map(sum, zip(*terms, strict=True)))
