title: One Cauchy reading leaves a posterior with no mean
source: Under a flat prior the posterior is Cauchy about the reading. A second reading would give it a mean.
prior:
  x: flat
likelihood:
  y: cauchy(loc=x, scale=2)
observation:
  y: 7
expect:
  map: {x: 7}
  ml:
    x: {value: 7, se: sqrt(2)}
  mmse: {status: no_answer, reason: no_mean}   # the message gives the median and an interval
