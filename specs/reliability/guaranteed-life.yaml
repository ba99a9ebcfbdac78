title: Lives that never end before a guaranteed time
source: The guarantee is the shortest life, and the mean beyond it is the mean excess
prior:
  guarantee: flat(0, inf)
  mean_excess: flat(0, inf)
likelihood:
  hours: guarantee + exponential(mean=mean_excess)
observation:
  hours: [520, 610, 480, 905, 735]
derived:
  b10: guarantee - mean_excess*log(0.9)   # the life that 90% of units reach
level: 0.9
side: lower
expect:
  ml:
    guarantee: {value: 480, se: null}   # the maximum is on a boundary that the data set
    mean_excess: 170
    b10: 480 - 170*log(0.9)
    on_boundary: true
