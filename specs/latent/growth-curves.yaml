# Each plant has a line of its own, whose intercept and slope are correlated.
# Every plant is read in the same weeks, so G is the covariance of the fitted lines less that of their errors.
title: A random intercept and slope for each plant
data: seedlings.csv
let:
  G: "[[sd_start^2, rho*sd_start*sd_rate], [rho*sd_start*sd_rate, sd_rate^2]]"
prior:
  start: flat
  rate: flat
  sd_start: flat(0, inf)
  sd_rate: flat(0, inf)
  rho: flat(-1, 1)
  s: flat(0, inf)
latent:
  line: {dist: "multivariate_normal([start, rate], G)", per: plant}
likelihood:
  height: normal(line[plant, 0] + line[plant, 1]*week, sd=s)
expect:
  ml: {start: 29.2725, rate: 3.94375, sd_start: 3.12196553, sd_rate: 0.729179405, rho: 0.592745801, s: 1.29777052}
