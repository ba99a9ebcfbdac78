"""The methods behind `inference.normalize`. Each gives a `measure.Measure`.

Structure goes first: `independent` multiplies the measures of separate blocks, `collapsed` puts back the unknowns that
were summed out in closed form, `grouped` does so for a list that was integrated out group by group, `wrapped` centres a
phase, and `single` serves one scalar. What is left is an `integrand` over free coordinates (`noncentring`, with a
sequence's `spectra`), for each case: the values that `enumerate` lists, and the `cells` between kinks and walls.

`locate` finds its modes (`laplace`) and its infinite moments (`divergence`). Then `refinement` puts each question to
`rule_sequences` of `cubature`, `product` or `nested` quadrature, with `level_sets` for the probabilities of `events`,
or else the measure is `sampled`, with `lifts` for its heavy tails. Both are `weighted` `points`. `batch` runs the same
cubature for many data sets.
"""
