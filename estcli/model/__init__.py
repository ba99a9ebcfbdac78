"""Syntax -> the expressions and distributions that solvers work on.

`build.Problem` compiles each part when a command asks for it: the `model` through `assembly`, and `hypotheses`,
`moments` and `risk`. `rows` says which of the data count. A `scope` works out each name on first use, through
`formulas`, `laws` and `observations`. `totals` and `legality` check that what was written is a probability model.
Between the points of a sweep, a scope inherits what hasn't changed, and a `memo` keeps the work done on it.
"""
