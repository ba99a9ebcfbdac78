title: Laplace priors set small effects to exactly 0
source: With unit noise, the MAP estimate moves each reading 1/scale towards 0, and stops there
prior:
  effect: {dist: "laplace(0, 1)", size: 4}
likelihood:
  y: effect + normal(0, 1)
observation:
  y: [3.5, 0.4, -0.9, -2]
expect:
  map: {effect: [2.5, 0, 0, -1]}
