"""One observed number's range, cut into pieces on which the statistic is monotone and the densities are smooth.

A `domain` says where the number may lie. `depth` builds a `continuous` axis on it, from polynomial `panels`, or a
`discrete` one. Both integrate by the quadrature in `base`.
"""
