# No unit fails before a guarantee time, and lives after it are exponential.
# The likelihood rises with the guarantee until it meets the first failure, so the maximum is on a boundary.
title: A guarantee period and the mean life after it
prior:
  guarantee: flat
  life: flat(0, inf)
likelihood:
  hours: guarantee + exponential(mean=life)
observation:
  hours: [162, 200, 271, 320, 393, 508, 539, 631]
expect:
  ml:
    guarantee: 162     # the first failure
    life: 378 - 162    # the mean, less the first failure
    on_boundary: true
