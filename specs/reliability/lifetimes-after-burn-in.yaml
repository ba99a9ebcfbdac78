# Only parts that survive 100 hours of burn-in are shipped, so their lifetimes are truncated there.
# An exponential forgets its age: the ML mean life is the average time beyond 100 hours.
title: Mean life from truncated lifetimes
prior:
  life: flat(0, inf)
likelihood:
  hours: {dist: exponential(mean=life), support: [100, inf]}
observation:
  hours: [350, 1200, 180, 670]
expect:
  ml: {life: {value: 500, se: 250}}
