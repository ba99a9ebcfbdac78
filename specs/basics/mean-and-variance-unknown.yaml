title: A normal sample's mean and variance, under the usual improper prior
source: With n = 8 and a sum of squares of 12, mu is Student's t on 7 degrees of freedom and v is inverse gamma(7/2, 6).
prior:
  mu: flat
  v: log_uniform(0, inf)
likelihood:
  y: normal(mu, var=v)
observation:
  y: [3, 4, 4, 5, 5, 6, 6, 7]
expect:
  mmse:
    mu: {value: 5, sd: sqrt(12/40)}
    v: 12/5
    log_evidence: null   # an improper prior gives none
