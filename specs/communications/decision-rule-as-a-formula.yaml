# A pulse of height A is sent with probability p. `estcli derive` gives the log ratio and the MAP rule's threshold.
title: The threshold for on-off keying, as a formula
source: Closed form. The log ratio is a line in y, and the rule compares it with the log of the prior odds
let: {A: 2, s: 1, p: 0.3}
symbols: [A, s, p]
likelihood:
  y: normal(level, sd=s)
hypotheses:
  absent: {probability: 1 - p, given: {level: 0}}
  present: {probability: p, given: {level: A}}
expect:
  derive:
    formulas:
      log_ratio: A*(y - A/2)/s^2
      rule: y > A/2 + s^2/A*log((1 - p)/p)
