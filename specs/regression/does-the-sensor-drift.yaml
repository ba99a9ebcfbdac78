# Both hypotheses are normal linear models with an unknown noise level, so the generalised test is the F test, exactly.
title: Does the sensor drift from day to day?
source: scipy.stats.linregress. log L = -(n/2) log(1 - r^2)
let:
  day: range(8)
prior:
  level: flat
  drift: flat
  sigma: flat(0, inf)
likelihood:
  reading: level + drift*day + normal(0, sd=sigma)
hypotheses:
  steady: {given: {drift: 0}}
  drifting: {}
observation:
  reading: [20.1, 19.8, 20.4, 20.2, 20.7, 20.3, 20.9, 20.6]
expect:
  lrt:
    log_ratio: 3.43003417036
    p_value: 0.0290398990034
    decision: drifting
    fits:
      drifting: {drift: 0.109523809524}
