# With no true value under `risk`, the error is averaged over the prior, and nothing beats the posterior mean.
title: Four estimators of a coin's bias from eight tosses
source: Closed form. MMSE and LMMSE are (k + 2)/12, MAP is (k + 1)/10 and ML is k/8.
prior:
  p: beta(2, 2)
likelihood:
  k: binomial(8, p)
expect:
  risk:
    prior_mean: {p: 1/2}
    estimators:
      map: {p: {mse: 0.018}}
      ml: {p: {mse: 1/40}}
      mmse: {p: {mse: 1/60, mean: 1/2}}
      lmmse: {p: {mse: 1/60}}
