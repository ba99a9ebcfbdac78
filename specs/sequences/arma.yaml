# Each forecast uses the last reading and the last forecast's error. The values before the first are taken as 0.
title: An ARMA(1, 1) model, by its one-step forecasts
source: Least squares on the one-step errors
let:
  forecast[0]: 0
  forecast[t]: phi*y[t-1] + theta*(y[t-1] - forecast[t-1])
prior:
  phi: flat(-1, 1)
  theta: flat(-1, 1)
  s: flat(0, inf)
likelihood:
  y: normal(forecast, sd=s)
observation:
  y: [0.61, 0.94, 2.54, 4.47, 4.11, 2.52, 0.27, -1.06, -0.93, -0.66, -0.48, -0.3, 0.32, -0.96, -2.14, -0.57,
      0.94, 0.37, 1.3, 0.62, -0.15, -2.02, -1.09, -0.33, 0.87, 1.66, 1.38, 1.03, 1.89, 1.46, 0.67, 0.43, 1.11,
      1.93, 3.47, 2.8, 2.94, 1.65, 1.38, 1.24, 2.58, 2.91, 1.59, 1.41, 1.49, 0.78, 0.11, -0.93, 1.89, 2.44,
      2.56, 0.83, -0.99, -1.11, -0.81, 0.33, -0.42, -0.04, 1.78, 0.83]
expect:
  ml:
    phi: 0.6860469
    theta: 0.3586174
    s: 0.9558983449
