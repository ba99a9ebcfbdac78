"""From the statistic's laws to a result.

`rules` turns a test into a threshold, with `crossing` to search for those that depend on the laws. `assembly` writes
the result's fields, and `roc` the curve.
"""
