# With little noise, the ML phase of a known tone comes close to the Cramér-Rao bound.
title: Phase of a tone from 16 samples
source: Closed form. Over whole cycles, the bound is 2*sigma^2/(n*amplitude^2)
let:
  n: 16
  sigma: 0.2
prior:
  phase: flat(-pi, pi)
likelihood:
  y: cos(2*pi*range(n)/8 + phase) + normal(0, sd=sigma)
risk:
  at: {phase: 0.3}
  estimators:
    ml:
expect:
  risk:
    crlb: {phase: 2*sigma^2/n}
    estimators:
      ml:
        phase: {mse: {value: 2*sigma^2/n, tolerance: {rel: 0.03}}}
