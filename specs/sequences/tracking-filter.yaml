# One random acceleration in each second moves both position and speed, so Q is singular.
title: A Kalman filter for position and speed
source: The joint normal law, conditioned on the readings up to each step
filtered: true
let:
  F: [[1, 1], [0, 1]]
  Q: 0.5^2*[[1/4, 1/2], [1/2, 1]]
prior:
  x[0]: multivariate_normal([0, 0], 100*eye(2))
  x[k]: multivariate_normal(F @ x[k-1], Q)
likelihood:
  y: normal(x[:, 0], sd=2)
derived:
  last_speed: x[14, 1]
observation:
  y: [2.8, 5.3, 10.1, 13, 15.4, 19.4, 23.1, 29.2, 31.6, 33, 35.6, 34.2, 37.5, 34.6, 41.6]
expect:
  mmse:
    last_speed: {value: 1.469266114, sd: 0.770143932}
  lmmse:
    last_speed: {value: 1.469266114, mse: 0.593121676}
