"""A log density taken apart, so that what uses only the data, or only the unknowns, is computed once for each."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.graph.arithmetic import chain, log, square, subtract
from estcli.graph.arrays import sum_to
from estcli.graph.expr import Expr, apply, fresh_variable, reshape, walk
from estcli.graph.program import Program
from estcli.graph.special.deviance import log_gamma_density
from estcli.graph.special.gamma import lgamma
from estcli.graph.structure import rewrite
from estcli.graph.sums import total
from estcli.inference.space import Layout


class Parts:
    """A formula's largest parts that use only some variables. `rest` has a new variable in the place of each."""

    def __init__(self, formula: Expr, variables: Layout) -> None:
        names = {y.name for y in variables.symbols}
        arguments = [formula, *(arg for node in walk([formula]) if node.names - names for arg in node.args)]
        parts = [x for x in dict.fromkeys(arguments) if x.names and x.names <= names] or list(variables.symbols)
        new = {x: fresh_variable(x.shape) for x in parts}
        self.layout, self.program = Layout(list(new.values())), Program(*parts, over=variables.symbols)
        for node in walk([formula]):
            if node not in new:
                new[node] = apply(node.op, tuple(new[arg] for arg in node.args), node.shape) if node.op else node
        self.rest = new[formula]

    def of(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {x.name: own for x, own in zip(self.layout.symbols, self.program(values), strict=True)}


def statistics(log_value: Expr, observed: Layout) -> Parts:
    """Data sets that agree in these pose the same problem. The rest of the formula trades some digits for speed."""
    names = {y.name for y in observed.symbols}
    return Parts(rewrite([log_value], lambda node: _separated(node, names))[0], observed)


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
