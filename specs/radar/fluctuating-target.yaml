# One Rayleigh amplitude serves the whole dwell, which is Swerling's first case. Give `a` a `size` for his second.
# Try `--sweep snr_db=0:20:11`, or `--find snr_db=0:30 --until power=0.9`.
title: A Swerling 1 target, with 16 pulses integrated
source: Swerling's formula in incomplete gamma functions, by SciPy
let: {snr_db: 8}
latent:
  a: rayleigh(sqrt(10^(snr_db/10)/2))
likelihood:
  z: {dist: "rice(nu=a, sigma=sqrt(0.5))", size: 16}
hypotheses:
  noise: {given: {a: 0}}
  target: {}
test: {statistic: sum(z^2), alpha: 1e-8}
expect:
  lrt:
    threshold: 49.3586589
    power: 0.714424459
