# Some traps are broken and catch nothing. The rest catch a Poisson number of insects.
# The chance of a zero is w + (1 - w)/4, so the likelihood is (1 + 3w)^2 (1 - w)^2, which peaks at w = 1/3.
title: The share of broken traps, from a mixture
prior:
  w: uniform(0, 1)
likelihood:
  catch:
    mixture:
      - {weight: w, pmf: {0: 1}}
      - {weight: 1 - w, dist: poisson(log(4))}
observation:
  catch: [0, 0, 1, 3]
expect:
  ml: {w: 0.333333333333}
  mmse: {w: 0.382352941176} # 13/34
