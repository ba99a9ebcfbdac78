# A second target among the neighbours would raise their mean, but hardly moves their 12th smallest.
# The clutter's power is uncertain, and drops out of the false-alarm rate.
title: An order-statistic detector on the 12th of 16 cells
source: Closed form. P(cell > T level) is the product of (16 - i)/(16 - i + T/m) for i < 12, where m is the cell's mean over the clutter's
let:
  left: 16 - range(12)
latent:
  clutter: lognormal(mu=0, sigma=1)
likelihood:
  cell: exponential(mean=clutter*(1 + snr))
  near: {dist: exponential(mean=clutter), size: 16}
hypotheses:
  noise: {given: {snr: 0}}
  target: {given: {snr: 100}}
test: {statistic: "cell/sort(near)[11]", threshold: 20}
expect:
  lrt:
    type_i: prod(left/(left + 20))
    power: prod(left/(left + 20/101))
