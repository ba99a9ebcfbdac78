"""Unknowns that form a chain, each step tied only to a few before it. Time and memory are linear in the steps.

`terms` cuts a target's factors into windows of steps, once any recurrences of formulas have become `states`. A `linear`
chain becomes a `state_space` model for `kalman`, and a `finite` one a trellis for `forward_backward`. Both are a
`chain`, which `mode` and `posterior` join with any other unknowns, the latter by `averaging`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress

from estcli.errors import NotConverged
from estcli.graph.rows import NoTemplate
from estcli.inference.chains.chain import Chain
from estcli.inference.chains.finite import FiniteChain
from estcli.inference.chains.linear import LinearChain, is_linear_kind
from estcli.inference.chains.terms import Window
from estcli.inference.target import Target, Variable

MOST_CONSTANTS = 24  # numbers that join a linear chain's state. More are left to the other methods


def chain_in(
    target: Target, names: Collection[str] | None = None, *, is_filtered: bool = False, by_moments: bool = False
) -> Chain | None:
    """The chain that these unknowns, or some of them, form. `by_moments` takes a linear one of any families."""
    allowed = [x for x in target.unknowns if names is None or x.name in names]
    sequences = [x for x in allowed if x.is_by_step(target.steps)]
    if not sequences:
        return None
    if not by_moments and any(x.distribution.support.is_discrete for x in sequences):
        with suppress(NoTemplate):  # one with no noise is discrete too, and may be linear
            return FiniteChain(target, Window(sequences), is_filtered=is_filtered)
    chain, constants = None, list[Variable]()
    candidates = [x for x in allowed if x not in sequences and is_linear_kind(x.distribution, by_moments=by_moments)]
    for more in _additions(candidates):
        if sum(x.symbol.size for x in (*constants, *more)) <= MOST_CONSTANTS:
            try:
                window = Window(sequences, [*constants, *more])
                chain = LinearChain(target, window, is_filtered=is_filtered, by_moments=by_moments)
            except NoTemplate:
                continue
            constants += more
            if len(constants) == len(candidates):
                break
    return chain


def _additions(candidates: list[Variable]) -> Iterator[list[Variable]]:
    """All at once, or else none and then one by one."""
    yield candidates
    yield from [[], *([x] for x in candidates)] if candidates else ()


def require_short(target: Target, most: int) -> None:
    """The general methods treat a path as one long list, in a time that grows as the cube of its length."""
    sequences = [x for x in target.unknowns if x.distribution.is_sequence]
    if (size := sum(x.symbol.size for x in sequences)) > most:
        raise NotConverged(
            f"`{sequences[0].name}` is neither a linear normal chain nor a finite one, so it needs the general"
            f" methods. They take up to {most:,} entries here, and there are {size:,}."
        )
