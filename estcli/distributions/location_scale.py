"""Reading a location and a scale off a written density."""

from __future__ import annotations

from estcli.distributions.support import ZERO
from estcli.graph.analysis.entrywise import is_elementwise, only_pads, rebuilt
from estcli.graph.arithmetic import add, divide, negative, subtract
from estcli.graph.expr import Expr, Operation, walk
from estcli.graph.structure import is_same


def written_as(op: Operation, y: Expr, z: Expr, formulas: list[Expr]) -> tuple[Expr | None, list[Expr]]:
    """a, and the formulas in terms of z = op(y, a), if they use y only as z or -z. `op` subtracts or divides."""
    steps, others = {}, []
    for node in (node for node in walk(formulas) if node.op is op):
        first, second = node.args
        if _is_symbol(first, y) or (op is divide and first.op is negative and _is_symbol(first.args[0], y)):
            steps[node] = -z if first.op is negative else z
            others.append(second)
        elif op is subtract and _is_symbol(second, y):
            steps[node] = -z
            others.append(first)
    if not others or y.name in others[0].names or not all(is_same(a, others[0]) for a in others):
        return None, formulas
    if not all(is_elementwise(f, y) for f in formulas):
        return None, formulas
    changed = [rebuilt(f, y, y, steps) for f in formulas]
    return (None, formulas) if any(y.name in f.names for f in changed) else (others[0], changed)


def varying_terms(x: Expr, y: Expr) -> Expr:
    """A sum, less its terms that don't use y."""
    if y.name not in x.names:
        return ZERO
    return x.op(*(varying_terms(arg, y) for arg in x.args)) if x.op in (add, subtract, negative) else x


def _is_symbol(node: Expr, y: Expr) -> bool:
    return (node.args[0] if only_pads(node) else node).name == y.name
