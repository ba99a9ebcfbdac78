# The noise level is unknown in practice, so the cell under test is compared with the mean of its neighbours.
# The threshold is in the statistic's own units: how many times that mean.
title: A cell-averaging detector with 16 reference cells
source: Closed form. P(cell > T mean(near)) = (1 + T/(16 m))^-16, where m is the cell's mean
let:
  factor: 16*(1e-6^(-1/16) - 1)
likelihood:
  cell: exponential(mean=1 + snr)
  near: {dist: exponential(mean=1), size: 16}
hypotheses:
  noise: {given: {snr: 0}}
  target: {given: {snr: 100}}
test: {statistic: cell/mean(near), alpha: 1e-6}
expect:
  lrt:
    threshold: factor
    power: (1 + factor/(16*101))^-16
