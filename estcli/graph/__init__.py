"""Expressions over arrays, with their values, derivatives and interval bounds.

`expr` is the graph. Its operations are in `arithmetic`, `arrays`, `matrices`, `convolution` and `special`, with their
rules for bounds in `intervals`. `derivatives`, `sizes`, `structure` and `sums` make new graphs from old. A `program`
evaluates one, and counts its work against any `budget`.
"""

from estcli.graph import arithmetic  # noqa: F401  (it gives Expr its operators)
