"""Maxima, integrals, sums, quantiles and signs along one scalar variable, for a batch of problems or for one.

Ask `maximum`, `integrals`, `mass` and `signs` about an expression over a `span`, and `functions` or `panels` about a
plain callable. `nodes` makes an integral part of a formula.

Under them, in the order of their use: `formula` and `shifting` prepare the expression, and `batch` holds its numbers.
`partition` cuts the range into `cells`, graded away from the `breakpoints` and up to the `cutoffs` that `rounding`
sets, until an `enclosure` settles each. `tails` judges what lies beyond. From the cells, `branch_and_bound` and
`maximizers` find maxima; `mass_bounds` and `quadrature` lay the panels, on which `cdf` and `level_sets` work.
"""
