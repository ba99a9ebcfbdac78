# The second hypothesis has a proper prior on the unknown, so it is integrated out and the ratio is a Bayes factor.
title: Fifteen ones in twenty bits
source: Closed form. Under a uniform prior each of the 21 counts is equally likely
likelihood:
  ones: binomial(20, p)
hypotheses:
  balanced: {probability: 0.5, given: {p: 1/2}}
  skewed: {probability: 0.5, given: {p: "uniform(0, 1)"}}
observation:
  ones: 15
expect:
  lrt:
    ratio: 2^20/choose(20, 15)/21
    decision: skewed
    region: [[0, 6], [14, 20]]
    type_ii: 7/21
