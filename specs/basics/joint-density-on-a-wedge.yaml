# A joint density in place of a prior and a likelihood. Given y, x has density 2x/y^2 on [0, y].
title: A joint density on a wedge
source: Closed form. E[X | y] = 2y/3 is linear in y, so the MMSE and LMMSE estimators agree.
joint:
  unknown: {x: [0, 1]}
  observed: {y: [x, 1]}       # a range may use the variables before it
  pdf: 6*x
observation:
  y: 0.9
expect:
  map: {x: 0.9, on_boundary: true}
  mmse: {x: 0.6}
  lmmse:
    x: {value: 0.6, gain: [2/3], offset: 0, mse: 1/30}
