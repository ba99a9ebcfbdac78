# The carrier is 8 dB below the noise. Its frequency needs no starting value.
title: A carrier's frequency in an IQ recording
source: A simulated recording. The root of the periodogram's slope by SciPy, and its curvature in closed form
data: beacon.cf32
let:
  fs: 250000
  t: range(len(beacon))/fs
prior:
  A: complex_flat
  f: flat(-fs/2, fs/2)
  noise: flat(0, inf)
likelihood:
  beacon: A*exp(2j*pi*f*t) + complex_normal(0, var=noise)
derived:
  snr_db: pow2db(abs(A)^2/noise)
expect:
  ml:
    f: {value: 31418.4167791, se: 2.609291939}
    A: {value: {re: 0.1390520282, im: 0.143789526}}
    snr_db: -7.948079896
