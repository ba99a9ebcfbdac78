# Means that may only rise with the dose, written as a first level and steps of at least 0.
# Neighbours that are out of order share their average, so the step between them is exactly 0.
title: Isotonic regression
prior:
  first: flat
  steps: {dist: "flat(0, inf)", size: 4}
derived:
  means: first + cumsum(steps)
likelihood:
  control: normal(first, sd=0.5)
  dosed: normal(means, sd=0.5)
observation:
  control: 1
  dosed: [2.4, 2, 3.5, 5]
expect:
  ml:
    first: 1
    means: [2.2, 2.2, 3.5, 5]
    on_boundary: true
