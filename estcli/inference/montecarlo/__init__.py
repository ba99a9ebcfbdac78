"""Monte Carlo: weighted `draws` with their errors, the loop that adds them, and the mixture of `importance` sampling.

A `density` that can't be drawn from directly is sampled in `posterior`: by a mixture that `population` Monte Carlo
fits to it, or else by `hmc` on `leapfrog` paths, whose total the `bridge` estimates. An expectation's rare
errors are drawn from `neighbours` of the model, and a rare event's probability comes from `subset_simulation`.
"""
