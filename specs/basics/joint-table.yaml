# A row for each value of x, and a column for each value of y.
title: A joint table
source: Closed form. With two values of y, the linear estimator passes through both conditional means.
joint:
  unknown: {x: [0, 1, 2]}
  observed: {y: [0, 1]}
  table:
    - [0.3, 0.1]
    - [0.1, 0.1]
    - [0.1, 0.3]
observation:
  y: 1
expect:
  map: {x: 2}
  mmse: {x: 1.4}
  lmmse:
    x: {value: 1.4, gain: [0.8], offset: 0.6, mse: 0.64}
