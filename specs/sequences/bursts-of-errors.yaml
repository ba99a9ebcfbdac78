# The link is good (0) or bad (1). `map` gives the likeliest path, and `mmse` each minute's probabilities.
title: When was a link in its bad state?
source: A list of all 65,536 paths
let:
  P: [[0.9, 0.1], [0.2, 0.8]]
  rate: [0.5, 4]
prior:
  s[0]: categorical([0.9, 0.1])
  s[k]: categorical(P[s[k-1]])
likelihood:
  errors: poisson(rate[s])
derived:
  bad_minutes: sum(s)
observation:
  errors: [0, 1, 0, 0, 2, 5, 3, 4, 1, 6, 3, 0, 1, 0, 0, 1]
expect:
  map:
    s: [0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0]
  mmse:
    bad_minutes: 6.548745645
    log_evidence: -25.47891076
