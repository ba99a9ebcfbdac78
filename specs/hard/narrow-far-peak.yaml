title: A narrow peak far from the rest is the highest
source: Each normal part of the prior has a normal posterior, and the weights follow from their predictive densities.
prior:
  x:
    mixture:
      - {weight: 0.99, dist: "normal(mean=0, sd=1)"}
      - {weight: 0.01, dist: "normal(mean=40, sd=1e-5)"}   # a local search from 0 never sees this part
likelihood:
  y: normal(mean=x, sd=30)
observation:
  y: 20
expect:
  map: {x: 40, unique: true}
  mmse:
    x: (0.99*exp(-200/901)/sqrt(901)*20/901 + 0.4*exp(-2/9)/30) / (0.99*exp(-200/901)/sqrt(901) + 0.01*exp(-2/9)/30)
