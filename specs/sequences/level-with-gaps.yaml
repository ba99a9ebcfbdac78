# The gauge was out for eight days, and the last four rows are days to come.
title: A drifting level, through an outage and into the future
source: The joint normal law of all levels and readings, conditioned on the readings
data: {file: reservoir.csv, missing: unobserved}
prior:
  x[0]: normal(20, sd=5)
  x[k]: normal(x[k-1], sd=0.5)
likelihood:
  depth: normal(x, sd=0.8)
derived:
  rise: x[39] - x[0]
expect:
  mmse:
    rise: {value: -1.848941694, sd: 1.258862093}
    log_evidence: -40.78639424
