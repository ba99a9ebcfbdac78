"""The exact law of a statistic of dependent variables, by conditioning on the few numbers that tie them together.

A `statistic` is first put through `reduction`, which replaces variables by fewer with the same joint effect: `totals`,
`extremes`, `ranks`, and the rotations of `cochran`. `invariance` drops those that don't matter. What is left is a
quadratic form, or has a `pivot`, or is a `mixture` of problems that have exact methods of their own, as is a
value over a `reference` level, and `choice` picks among those. `ancillary` writes log L as such a statistic.
"""
