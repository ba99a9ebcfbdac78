# Neither the mean nor the spread is known, so both are fitted: a generalised test, which here is Student's t test.
# With four readings, Wilks's chi-squared approximation is far too eager, and the exact p-value is the one to use.
title: Is the gauge biased?
source: Closed form. t = sqrt(6) on 3 degrees of freedom, and log L = 2 log(1 + t^2/3)
prior:
  bias: flat
  sigma: flat(0, inf)
likelihood:
  error: normal(mean=bias, sd=sigma)
hypotheses:
  fair: {given: {bias: 0}}
  biased: {}
observation:
  error: [0, 1, 1, 2]
expect:
  lrt:
    log_ratio: 2*log(3)
    p_value_wilks: 2*Q(sqrt(4*log(3)))
    p_value: 1 - 2/pi*(sqrt(2)/3 + atan(sqrt(2)))
    decision: fair
