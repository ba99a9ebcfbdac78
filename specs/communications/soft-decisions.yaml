title: Soft decisions on a block of antipodal symbols
source: Each symbol's posterior mean is tanh(y / variance).
prior:
  s: {pmf: {-1: 0.5, 1: 0.5}, size: 12}
likelihood:
  y: normal(s, var=0.5)
observation:
  y: [0.9, -1.2, 0.1, 1.4, -0.3, -0.8, 1.1, 0.6, -1.5, 0.2, -0.9, 1.0]
expect:
  mmse:
    s: [tanh(1.8), tanh(-2.4), tanh(0.2), tanh(2.8), tanh(-0.6), tanh(-1.6), tanh(2.2), tanh(1.2), tanh(-3), tanh(0.4), tanh(-1.8), tanh(2)]
