"""Fisher's information, E[score score'], of observed variables. This is the one place that chooses a method.

Information adds over independent data, so variables are parted into blocks that don't use each other, and a block's
lists into a few kinds of independent `groups`. A jointly `normal` block has a closed form. For any other, `scores`
averages over the data, with the latent variables integrated out of the likelihood.

Laws are written in `step`, the change of the unknowns from their true values.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from estcli.graph.expr import Expr, variable
from estcli.inference.factorize import connected
from estcli.inference.fisher import normal, scores
from estcli.inference.fisher.scores import Information, irregular
from estcli.inference.target import Variable, ancestors_first
from estcli.method import joined
from estcli.options import Options

__all__ = ["Information", "information", "irregular"]


def information(latent: Sequence[Variable], observed: Sequence[Variable], step: Expr, options: Options) -> Information:
    """At step = 0. Raises NoAnswer where the model is irregular."""
    variables = ancestors_first([*latent, *observed], of=[y.name for y in observed])
    blocks = connected([x.name for x in variables], [x.distribution.names | {x.name} for x in variables])
    parts = [
        (count, part)
        for names in blocks
        for count, part in _of_block([x for x in variables if x.name in names], {u.name for u in latent}, step, options)
    ]
    matrix, error = sum((count * np.array(part[:2]) for count, part in parts), np.zeros((2, step.size, step.size)))
    return Information(matrix, error, joined("; ", [part.method for _, part in parts]))


def _of_block(
    block: Sequence[Variable], latent: Collection[str], step: Expr, options: Options
) -> Iterator[tuple[int, Information]]:
    """Parts of the information, each with the number of times that it counts."""
    if any(x.name in latent for x in block):
        from estcli.inference.fisher.groups import kinds_of_groups

        for count, group in kinds_of_groups(block):
            yield count, normal.of_joint(group, latent, step) or scores.of_marginal(group, latent, step, options)
    elif any(y.distribution.is_sequence for y in block) and (found := normal.of_joint(block, (), step)):
        yield 1, found
    else:
        for y in block:
            count, law = 1, y.distribution
            if law.names <= step.names:  # its draws are alike, but for those that its parameters tell apart
                count, y = y.symbol.size // math.prod(law.shape), replace(y, symbol=variable(y.name, law.shape))
            parents = [x for x in block if x.name != y.name]
            yield count, normal.of_one(y, step) or scores.of_conditional(y, parents, step, options)
