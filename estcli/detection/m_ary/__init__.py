"""Tests among three or more hypotheses, and their confusion matrix.

`decision` has the rule and the result. The matrix comes from `constellation` for known signals in normal noise, from
`plane` for any one or two `numbers`, and from `counting` for the rest.
"""
