"""Likelihood-ratio tests: a rule, applied to the law of the statistic under each hypothesis.

`law` is the interface between the two halves. On one side, `methods` chooses how the laws are found: by `exact`
methods, which read the problem's `structure` and rest on `axes` and `sums`, or else by `sampling`. On the other,
`decision` reads the threshold and the error rates from them. Three or more hypotheses go to `several`, and
hypotheses with free unknowns to `composite`.
"""
