# The receiver knows the channel's statistics, but not its gain h on this symbol.
title: A linear receiver for three antennas with Rayleigh fading
source: Closed form. Cov(symbol, r[i]) = E[h] = sqrt(pi/2), Var(r[i]) = 2.25, and Cov(r[i], r[j]) = pi/2.
prior:
  symbol: {pmf: {-1: 0.5, 1: 0.5}}
  h: {dist: rayleigh(1), size: 3}
likelihood:
  r: h*symbol + normal(0, sd=0.5)
observation:
  r: [1.1, 0.4, 2.0]
expect:
  lmmse:
    symbol:
      value: 3.5*sqrt(pi/2)/(2.25 + pi)
      mse: 1 - 1.5*pi/(2.25 + pi)
