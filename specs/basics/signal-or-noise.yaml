# The simplest test: one reading, and a false-alarm rate of 5%. The result states the rule in words.
title: A signal of 2 in unit normal noise
source: Closed form, from normal tails
likelihood:
  y: normal(mean=a, sd=1)
hypotheses:
  noise: {given: {a: 0}}
  signal: {given: {a: 2}}
test: {alpha: 0.05}
observation:
  y: 2.2
expect:
  lrt:
    region: [[Q_inv(0.05), inf]]
    decision: signal
    type_i: 0.05
    type_ii: Phi(Q_inv(0.05) - 2)
    p_value: Q(2.2)
    auc: Phi(sqrt(2))
