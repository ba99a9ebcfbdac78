"""Many outcomes from one call: folders, sweeps, searches, workers and comparisons with `expect`.

`folders` finds the specs, and `points` gives each a task for every group, row or swept value of the `call`. `schedule`
runs them here or on `workers`, and `perform` does one: a command, a `search` over it, or a `check`. `idle_options`
refuses what would have no effect, and `inputs` keeps what is read from being overwritten.

A check asks `judge`, which compares through `expect`, and rewrites through `update`.

Problems that differ only in their numbers go together: `groupwise` fits them, and `answer_key` passes many such specs
at once, which `templates` reads and builds only once.
"""
