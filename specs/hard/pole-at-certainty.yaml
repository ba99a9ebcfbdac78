title: Ten successes in ten, under a prior with a pole at 1
source: The posterior is Beta(11, 1/10), and E[log(1 - p)] = digamma(1/10) - digamma(11.1).
prior:
  p: beta(1, 0.1)
likelihood:
  wins: binomial(10, p)
observation:
  wins: 10
derived:
  log_risk: log(1 - p)   # 3% of the posterior is nearer to 1 than any double but 1 itself
expect:
  map: {p: 1, unbounded: true}
  ml: {p: 1, on_boundary: true}
  mmse:
    p: {value: 11/11.1, sd: sqrt(1.1/12.1)/11.1}
    log_risk: -12.7849791985
