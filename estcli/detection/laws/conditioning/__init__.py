"""The exact law of a statistic of dependent variables, by conditioning on the few numbers that tie them together.

A `statistic` is first put through `reduction`, which replaces variables by fewer with the same joint effect: `totals`,
`extremes`, and the rotations of `cochran`. What is left is a quadratic form, or has a `pivot`, or is a `mixture` of
problems that have exact methods of their own. `ancillary` does the same for log L. `choice` picks among them.
"""
