"""Deterministic integration over up to three coordinates. `adaptive.Cubature` refines each answer until two agree.

A `refinement` is a sequence of ever finer rules: `trapezoid` rules on a `lattice` about each mode, `product` rules over
many modes, or `nested` quadrature, which splits at `breaks`. The first two get probabilities from `level_sets`.
`quantiles` inverts those, and `remainders` bounds the errors that all the rules share.
"""
