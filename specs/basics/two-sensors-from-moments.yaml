# Means and covariances are all that lmmse needs. With no observation, it gives the estimator alone.
title: Two sensors, known by their moments
source: Closed form. The error variance is 1/(1/4 + 1/1 + 1/2), and each gain is that over the sensor's noise variance.
moments:
  unknown: [x]
  observed: [fine, coarse]
  mean: {x: 7, fine: 7, coarse: 7}
  cov:                        # unknown first, then observed
    - [4, 4, 4]
    - [4, 5, 4]
    - [4, 4, 6]
expect:
  lmmse:
    x: {gain: [4/7, 2/7], offset: 1, mse: 4/7}
