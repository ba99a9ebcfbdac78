"""An expression of one variable, prepared for evaluation near any origin.

A `form` is the expression without its numbers, with its compiled programs, and a `curve` adds the numbers and ranges
of a batch. `features` reads from the formula where something may happen, and `shifting` rewrites it in an offset.
"""
