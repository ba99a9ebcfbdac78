# Shrinking the sample mean adds bias, and takes the mean square error below the Cramér-Rao bound.
title: Estimating a mean life from five failures
source: Closed form. c*mean(y) has the mean square error life^2*(c^2/5 + (1 - c)^2).
prior:
  life: flat(0, inf)
likelihood:
  hours: {dist: exponential(mean=life), size: 5}
risk:
  at: {life: 1000}
  estimators:
    ml:
    shrunk: {life: sum(hours)/6}
expect:
  risk:
    estimators:
      ml: {life: {mse: 1000^2/5}}
      shrunk: {life: {mse: 1000^2/6}}
      tolerance: {rel: 0.02}  # simulated
    crlb: {life: 1000^2/5}
