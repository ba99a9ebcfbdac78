title: No failures in 59 trials
source: Clopper and Pearson's bound is the p under which that has probability 0.05. A profile would give less than half of it.
prior:
  p: flat(0, 1)
likelihood:
  failures: binomial(59, p)
observation:
  failures: 0
level: 0.95
side: upper
expect:
  ml:
    p: {value: 0, interval: [0, 1 - 0.05^(1/59)], interval_method: exact}
