# A count can't meet every false-alarm rate exactly. The plain test stays below alpha, and `randomized` is the test
# that reaches it by sometimes saying "lit" at the threshold.
title: Light or dark, from one photon count
source: Closed form, from Poisson sums
let:
  above_two: 1 - exp(-0.5)*(1 + 0.5 + 0.5^2/2)
likelihood:
  count: poisson(rate)
hypotheses:
  dark: {given: {rate: 0.5}}
  lit: {given: {rate: 6}}
test: {alpha: 0.05}
expect:
  lrt:
    region: [[3, inf]]
    type_i: above_two
    type_ii: 25*exp(-6)
    randomized: {probability: (0.05 - above_two)/(exp(-0.5)/8), type_i: 0.05}
