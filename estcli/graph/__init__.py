"""Expressions over arrays, with their values, derivatives and interval bounds.

`expr` is the graph. Its operations are in `arithmetic`, `arrays`, `matrices`, `convolution`, `stacking` and `special`,
with their rules for bounds in `intervals`. `analysis` reads a formula's form, and `derivatives`, `structure`, `sums`
and `rewrite` make new graphs from old. A `program` evaluates one, through `kernels` for a large batch, and
counts its work against any `budget`.
"""

from estcli.graph import arithmetic  # noqa: F401  (it gives Expr its operators)
