# Each row is a snapshot of 6 elements, half a wavelength apart. The sources are within one beamwidth.
title: The directions of two sources at a line array
source: Simulated snapshots. The waveforms projected out, on a grid of pairs and then by SciPy's simplex method
data: snapshots.npy
let:
  steering: exp(1j*pi*outer(sin(deg2rad(theta)), range(6)))
prior:
  theta: {dist: "flat(-90, 90)", size: 2, ordered: true}
  s: {dist: complex_flat, size: [40, 2]}
  noise: flat(0, inf)
likelihood:
  snapshots: s @ steering + complex_normal(0, var=noise)
report: [theta, noise]
expect:
  ml:
    theta: [-12.48071, -2.4215048]
    noise: 0.09641519223
