"""A log density of new data, as a few statistics of the data and a short formula of those and the unknowns."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.formula.arithmetic import chain, log, square, subtract
from estcli.formula.arrays import sum_to
from estcli.formula.expr import Expr, apply, fresh_variable, reshape, walk
from estcli.formula.program import Program
from estcli.formula.special.deviance import log_gamma_density
from estcli.formula.special.gamma import lgamma
from estcli.formula.structure import rewrite
from estcli.formula.sums import total
from estcli.inference.space import Layout


class Summary:
    """The statistics are the formula's largest parts that use the data alone.

    Data sets that agree in them pose the same problem. `log_value` has a variable in the place of each, and trades
    some digits for speed.
    """

    def __init__(self, log_value: Expr, observed: Layout) -> None:
        names = {y.name for y in observed.symbols}
        (log_value,) = rewrite([log_value], lambda node: _separated(node, names))
        arguments = [log_value, *(arg for node in walk([log_value]) if node.names - names for arg in node.args)]
        parts = [x for x in dict.fromkeys(arguments) if x.names and x.names <= names] or list(observed.symbols)
        new = {x: fresh_variable(x.shape) for x in parts}
        self.layout, self._program = Layout(list(new.values())), Program(*parts, over=observed.symbols)
        for node in walk([log_value]):
            if node not in new:
                new[node] = apply(node.op, tuple(new[arg] for arg in node.args), node.shape) if node.op else node
        self.log_value = new[log_value]

    def of(self, data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {x.name: values for x, values in zip(self.layout.symbols, self._program(data), strict=True)}


def _separated(node: Expr, observed: set[str]) -> Expr:
    """A sum over draws, with the data taken apart from the unknowns where its terms allow it."""
    if node.op is None or node.op.name != "sum" or node.size > 1:
        return node
    (terms,) = node.args
    if terms.op is log_gamma_density:
        shape, x = terms.args
        return reshape(total(chain(shape - 1, log(x)) - x - lgamma(shape)), node.shape)
    if terms.op is square and terms.args[0].op is subtract:
        y, centre = terms.args[0].args
        if y.names <= observed and centre.size == 1:
            mean = sum_to(y, ()) / y.size
            return reshape(y.size * square(mean - reshape(centre, ())) + sum_to(square(y - mean), ()), node.shape)
    return node
