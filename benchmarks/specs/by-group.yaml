data: by-group.csv
prior:
  shape: flat(0, inf)
  scale: flat(0, inf)
likelihood:
  hours: weibull(shape, scale)
