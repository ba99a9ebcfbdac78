"""Where an integrand's mass lies, and what diverges in it. `locate` turns a `search` into a `located.Located`.

`cases` lists the values of the discrete unknowns. In each case `modes` finds the `frames`: a centre and axes for each
mode. `tails` and `poles` decide whether the total, a mean or a variance is infinite, and `scales` keeps the verdicts.
"""
