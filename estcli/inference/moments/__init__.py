"""The means and covariances of a model's variables, and the best linear estimator that they give.

`propagation` passes moments down the model, each as an `expansion`: a mean, with loadings on uncorrelated terms.
`products` finds the parts that `polynomial_chaos` multiplies exactly, and `nonlinear` asks `normalize` or Monte Carlo
for the rest. `best_linear` whitens the observed variables and solves one regression.
"""
