"""What a formula's form shows, without evaluating it. Each analysis reads fields of `Operation`, never its name.

`affine` finds the linear part, `breakpoints` where a formula is not smooth, `entrywise` which entries of a list each
value uses, and `signs` its sign, its curvature and whether it is whole.
"""
