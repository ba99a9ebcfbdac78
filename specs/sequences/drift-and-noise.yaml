# The level is latent, so the likelihood is that of the readings alone. Nothing is known of its start.
title: How much of a gauge's scatter is drift, and how much is noise?
source: The joint normal density of the differences between readings, maximised by Nelder and Mead's method
prior:
  drift: flat(0, inf)
  noise: flat(0, inf)
latent:
  x[0]: flat
  x[k]: normal(x[k-1], sd=drift)
likelihood:
  y: normal(x, sd=noise)
observation:
  y: [49.2, 50.6, 57.1, 56.6, 56.5, 57.1, 60.9, 59.5, 55.5, 60.7, 59.8, 60, 62.4, 59.8, 53, 59.3, 58, 57,
      55.4, 57.9, 55.8, 59, 57.9, 57.7, 55.7, 55.9, 59.4, 60.5, 59.6, 57.8, 57, 59.4, 61, 54.9, 60.5, 53.7,
      57.6, 58.5, 54.3, 53.8, 58.2, 59.5, 58.7, 62.5, 55.3, 59.9, 58.3, 58.6]
expect:
  ml:
    drift: 0.9518891
    noise: 2.263227
    log_likelihood: -115.1761699
