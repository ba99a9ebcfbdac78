# A prior that is a table is already a test, with a hypothesis for each value. With more than two, the result is
# a confusion matrix.
title: Four amplitude levels in normal noise
source: Closed form. The boundaries lie midway between the levels
prior:
  x: {pmf: {-3: 1/4, -1: 1/4, 1: 1/4, 3: 1/4}}
likelihood:
  y: x + normal(0, sd=0.25)
observation:
  y: 1.9
expect:
  lrt:
    decision: "1"
    p_error: 1.5*Q(4)
    confusion:
      "-3": {"-1": Q(4) - Q(12), "3": Q(20)}
