"""What the exact methods need to know of the models and the statistic, read from their expressions.

`draws` finds independent draws with one term of the statistic for each, which `lifting` writes as one function of a
single draw. `normal_form` finds data that are jointly normal.
"""
