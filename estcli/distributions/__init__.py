"""Families of distributions, and the ways to truncate, shift and mix them.

`base` is the interface, on a `support`. A named `family` declares its `parameters`; `catalogue` finds one by name and
`arguments` reads its call. The families are in `real`, `positive`, `amplitudes`, `bounded`, `counts`, `waits`,
`vectors` and `borrowed` (SciPy's), and several share the densities of `trials`. `tables` and `custom` are the user's
own. The latter is read for `polynomials`, a `location_scale` form and an `antiderivative`, and checked by `totals`.
`truncation`, `shifts` and `mixtures` combine laws. What a law gives no formula for comes from `integrals`, one of its
`entries` at a time.
"""
