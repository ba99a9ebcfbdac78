# The prior of `background` is proper and that of `excess` is flat, so the test averages over one and fits the other.
# A background of exactly 5 would give p = 0.00023.
title: Fifteen counts, where 5 +- 1 were expected
source: The background's count is negative binomial, and the ratio rises with the count. By SciPy
prior:
  excess: flat(0, inf)
  background: gamma(shape=25, rate=5)
likelihood:
  counts: poisson(background*(1 + excess))
observation: {counts: 15}
hypotheses:
  nothing: {given: {excess: 0}}
  source: {}
expect:
  lrt:
    p_value: 0.000946002643
    decision: source
    fits:
      source: {excess: 2}
