"""Tests among three or more hypotheses, and their confusion matrix.

`decision` is the rule. `methods` chooses how the matrix is found: `constellation` takes known signals in normal
noise, `plane` any one or two `numbers`, and `counting` the rest. `assembly` writes the result.
"""
