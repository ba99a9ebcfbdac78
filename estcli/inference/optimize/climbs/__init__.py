"""The global search: `multistart` sends a `climber` up from many starts, with a grid for any `frequencies`.

It runs first on a least-squares fit (`squares`), which `beam` seeds with integers and `features` checks on every row.
`feasible` finds a start between narrow constraints.
"""
