# Six bearings ran for up to 2,000 hours. Two were still running, so their lives are known only to be longer.
title: Mean life from a test that stopped early
source: Closed form. The estimate is the total time over the number of failures
data: bearing-lives.csv
prior:
  mttf: flat(0, inf)
likelihood:
  life: exponential(mean=mttf)
observation:
  life: {values: hours, right_censored: failed == 0}
derived:
  b10: -mttf*log(0.9)
expect:
  ml:
    mttf: {value: 8000/4, se: 1000}
    b10: -2000*log(0.9)
