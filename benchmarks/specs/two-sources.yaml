data: snapshots.npy
let:
  steering: exp(1j*pi*outer(sin(deg2rad(theta)), range(8)))
prior:
  theta: {dist: "flat(-90, 90)", size: 2, ordered: true}
  s: {dist: complex_flat, size: [200, 2]}
  noise: flat(0, inf)
likelihood:
  snapshots: s @ steering + complex_normal(0, var=noise)
report: [theta, noise]
