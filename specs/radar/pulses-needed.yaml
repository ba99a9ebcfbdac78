# A target adds a known level to each of n returns in unit normal noise. How many returns give 90% detection?
#   estcli lrt pulses-needed.yaml --find n=1:1000 --integer --until power=0.9
title: A known level in unit normal noise
source: Closed form. The sum of the returns is normal, so power = Q(Q_inv(alpha) - level*sqrt(n))
let:
  n: 10
  level: 0.5
likelihood:
  y: {dist: "normal(mean=a, sd=1)", size: n}
hypotheses:
  noise: {given: {a: 0}}
  target: {given: {a: level}}
test: {alpha: 1e-6}
expect:
  lrt:
    type_i: 1e-6
    power: Q(Q_inv(1e-6) - level*sqrt(n))
