# The bits are independent. It is the echo of each in the next reading that makes a chain.
title: Sequence detection in a channel with an echo
source: A list of all 4,096 messages
let:
  a: 2*bit - 1
prior:
  bit[k]: bernoulli(0.5)
likelihood:
  y[0]: normal(a[0], sd=0.6)
  y[k]: normal(a[k] + 0.7*a[k-1], sd=0.6)
observation:
  y: [1.05, -0.19, 0.66, -0.31, 0.15, 0.41, 0.37, 1.15, -0.04, -0.72, 0.69, 0.2]
expect:
  map:
    bit: [1, 0, 1, 0, 1, 0, 1, 1, 0, 0, 1, 0]
  mmse:
    log_evidence: -15.76479656
