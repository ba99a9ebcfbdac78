# Any univariate law of scipy.stats can be named. For Maxwell's, the ML scale is sqrt(mean(v^2)/3).
title: A gas's temperature scale from molecular speeds
prior:
  a: flat(0, inf)
likelihood:
  v: scipy.maxwell(scale=a)
observation:
  v: [200, 400, 400]
expect:
  ml: {a: 200}
