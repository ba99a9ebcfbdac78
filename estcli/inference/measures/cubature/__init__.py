"""Deterministic integration over up to three coordinates. `adaptive.Cubature` refines each answer until two agree.

A `refinement` is a sequence of ever finer rules: trapezoid rules on a `lattice`, whose probabilities come from
`level_sets`, or else `nested` adaptive quadrature.
"""
