data: tone.npy
let:
  n: range(len(tone))
prior:
  A: complex_flat
  f: flat(-0.5, 0.5)
  noise: flat(0, inf)
likelihood:
  tone: A*exp(2j*pi*f*n) + complex_normal(0, var=noise)
