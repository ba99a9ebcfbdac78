# Each machine's rate is multiplied by a gamma frailty of mean 1, so its count is negative binomial.
# Given the count, the frailty is gamma(shape + faults, shape + rate).
title: Faults of machines that differ in frailty
prior:
  rate: flat(0, inf)
  shape: flat(0, inf)
latent:
  frailty: {dist: "gamma(shape=shape, rate=shape)", size: 12}
likelihood:
  faults: poisson(rate*frailty)
observation:
  faults: [2, 9, 0, 4, 14, 3, 1, 7, 5, 0, 11, 4]
expect:
  ml:
    rate: 5
    shape: 1.37336312
    log_likelihood: -32.2868249
