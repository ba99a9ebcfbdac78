title: A straight line with unknown noise
source: "The normal equations: slope = Sxy/Sxx, s^2 = RSS/n, and se(slope) = s/sqrt(Sxx)"
let:
  x: [1, 2, 3, 4, 5]
prior:
  intercept: flat
  slope: flat
  s: flat(0, inf)
likelihood:
  y: intercept + slope*x + normal(0, sd=s)
observation:
  y: [2, 4, 5, 4, 5]
derived:
  y_at_6: intercept + 6*slope   # a prediction, with its own standard error and interval
level: 0.95
expect:
  ml:
    intercept: 2.2
    slope: {value: 0.6, se: sqrt(0.048)}
    s: sqrt(0.48)
    y_at_6: {value: 5.8, se: sqrt(0.528)}
