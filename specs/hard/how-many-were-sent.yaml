title: How many packets were sent, if a fifth get through and a million arrived?
source: The number lost is negative binomial, with mean (y + 1) q / p and variance (y + 1) q / p^2.
prior:
  n: flat_integer(0, inf)
likelihood:
  y: binomial(n, 0.2)
observation:
  y: 1000000
expect:
  ml:   # y / p is a whole number, so it ties with the one before
    ties: [{n: 4999999}, {n: 5000000}]
    tolerance: {rel: 1e-12}
  mmse:
    n: {value: 5000004, sd: sqrt(1000001*20)}
    tolerance: {rel: 1e-9}
