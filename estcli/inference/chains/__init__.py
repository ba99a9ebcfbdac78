"""Unknowns that form a chain, each step tied only to a few before it. Time and memory are linear in the steps.

`terms` cuts a target's factors into windows of steps. A `linear` chain becomes a `state_space` model for `kalman`, and
a `finite` one a trellis for `forward_backward`. Both are a `chain`, which `posterior` joins with any other unknowns.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from estcli.graph.rows import NoTemplate
from estcli.inference.chains.chain import Chain
from estcli.inference.chains.finite import VITERBI, FiniteChain
from estcli.inference.chains.linear import SMOOTHER, LinearChain, is_linear_kind
from estcli.inference.chains.terms import Window
from estcli.inference.optimize.maxima import MOST_TIES, Maxima
from estcli.inference.target import Target, Variable

MOST_CONSTANTS = 24  # numbers that join a linear chain's state. More are left to the other methods
MOST_TIED_STEPS = 1_000_000  # of all the tied paths that are listed


def chain_in(
    target: Target, names: Collection[str] | None = None, *, is_filtered: bool = False, by_moments: bool = False
) -> Chain | None:
    """The chain that these unknowns, or some of them, form. `by_moments` takes a linear one of any families."""
    allowed = [x for x in target.unknowns if names is None or x.name in names]
    sequences = [x for x in allowed if x.is_by_step(target.steps)]
    if not sequences:
        return None
    if not by_moments and all(x.distribution.support.is_discrete for x in sequences):
        try:
            return FiniteChain(target, Window(sequences), is_filtered=is_filtered)
        except NoTemplate:
            return None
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


def best_path(target: Target) -> Maxima | None:
    """The maximum of a posterior whose unknowns are all in one chain."""
    chain = chain_in(target) if target.is_posterior else None
    if chain is None or chain.others:
        return None
    if isinstance(chain, FiniteChain):
        paths, log_value = chain.best_paths(int(np.clip(MOST_TIED_STEPS // chain.window.count, 2, MOST_TIES)))
        return Maxima(paths, {x.name: np.zeros(x.shape) for x in target.unknowns}, log_value, VITERBI)
    from estcli.inference.chains.posterior import ChainMeasure

    posterior = ChainMeasure(chain, None)
    found = {x.name: posterior.expect(x.symbol) for x in target.unknowns}
    return Maxima(
        [{name: x.mean for name, x in found.items()}], {name: x.error for name, x in found.items()}, np.nan, SMOOTHER
    )
