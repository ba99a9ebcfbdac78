title: An even number of readings in Laplace noise
source: The sum of absolute deviations is the same everywhere between the two middle readings.
prior:
  x: flat
likelihood:
  y: laplace(loc=x, scale=1)
observation:
  y: [-3, 1, 4, 8]
expect:
  ml: {x: 2.5, unique: false, plateau: [1, 4], log_likelihood: -14 - 4*log(2)}
  mmse: {x: 2.5}   # the readings are symmetric about it
