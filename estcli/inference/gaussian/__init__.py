"""Linear algebra of normal models, for every command.

`recognize` finds the factors whose residuals are normal, and the unknowns that enter them linearly. `linear_model`
integrates those out of a posterior, long lists of `group_effects` first, and gives their `conditional` law.
`mixed_model` integrates out latent ones, and lists that are linked, by the `block_elimination` of a `sparse_design`.
`law` is the joint law of normal variables, with its Fisher information, and `regression` the best linear estimate, from
the square roots that `covariance` takes.
`least_squares` fits arrays of designs, and finds the span and the rank of a set of vectors.
"""
