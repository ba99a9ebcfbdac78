# `normalize` finds the constant for every s. It is proportional to s^(-1/4), so the ML estimate is 4 mean(d^4).
title: The scale of a flat-topped error law
prior:
  s: flat(0, inf)
likelihood:
  d: {pdf: exp(-d^4/s), normalize: true}
observation:
  d: [1, -1, 0.5, 2]
expect:
  ml: {s: 18.0625}
