"""Lists that are defined step by step: syntax -> a `Stepwise` law, or a recurrence on the graph.

`length` counts the steps, `group` compiles the names that use each other, and `step` reads a formula at one step.
"""
