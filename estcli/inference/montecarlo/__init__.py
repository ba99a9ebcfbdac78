"""Monte Carlo integration. `choice.sample` tries `importance` sampling from a fitted `proposal`, then Markov `chains`.

Either gives a `draws.Sample`, with standard errors. `bridge` estimates the total from the chains' draws.
"""
