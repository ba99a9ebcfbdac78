"""Integrating a Target. `choice.normalize` picks the method, and every method gives a `measure.Measure`.

`single` serves one scalar unknown. For more, `several` works in stages, each a package: `integrand` removes what has
a closed form and chooses coordinates, `mass` finds the modes and what diverges, and `cubature` or `sampling` sums it.
Both end in weighted `points`, of which `weighted` asks the questions. `separable` first
sums out discrete vectors where it can, and `each` runs the stages for many data sets at once.
"""
