# The null puts a variance at the end of its range, where the chi-squared law of `p_value_wilks` doesn't hold.
title: Is there any variation between lots?
source: In a balanced design the ratio rises with the F statistic of the analysis of variance, whose tail is SciPy's
data: lots.csv
prior:
  mu: flat
  between: flat(0, inf)
  within: flat(0, inf)
latent:
  u: {dist: "normal(0, sd=between)", per: lot}
likelihood:
  strength: normal(mu + u[lot], sd=within)
hypotheses:
  alike: {given: {between: 0}}
  differ: {}
expect:
  lrt:
    p_value: {value: 4.406e-06, tolerance: {rel: 0.12}}
    decision: differ
