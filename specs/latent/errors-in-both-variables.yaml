# The true level is read with a known error, which would pull a least-squares slope towards 0.
# With moments divided by n, the slope is cov(reading, response)/(var(reading) - 1).
title: A line through readings that are both in error
prior:
  a: flat
  b: flat
  centre: flat
  spread: flat(0, inf)
  s: flat(0, inf)
latent:
  level: {dist: "normal(centre, sd=spread)", size: 12}
likelihood:
  reading: normal(level, sd=1)
  response: normal(a + b*level, sd=s)
observation:
  reading: [13.2, 9.1, 11.6, 11.9, 7.1, 9.4, 7.2, 9.8, 13.4, 14.4, 6.4, 8.6]
  response: [24.1, 15.2, 25.1, 25.9, 12.4, 21.8, 16.6, 25.1, 27.2, 28.4, 11.7, 20.7]
report: [a, b]
expect:
  ml: {a: -2.10392026, b: 2.28867357}
