title: Two versions of a page, and the chance that the second converts better
source: The posteriors are Beta(3, 9) and Beta(6, 6). P(b > a) is a finite sum of beta functions.
prior:
  a: uniform(0, 1)
  b: uniform(0, 1)
likelihood:
  sales_a: binomial(10, a)
  sales_b: binomial(10, b)
observation:
  sales_a: 2
  sales_b: 5
derived:
  better: b > a   # the mean of an event is its probability
  lift: b/a
expect:
  mmse:
    a: 1/4
    b: 1/2
    better: 587/646
    lift: 11/4
    log_evidence: -2*log(11)
