title: A precise phase and a vague prior, with the mass in hundreds of narrow peaks
source: The peaks are at the multiples of pi and equally wide, so together they have the prior's mean and sd.
prior:
  x: normal(mean=1, sd=30)
likelihood:
  y: normal(mean=sin(x), sd=0.01)
observation:
  y: 0
expect:
  mmse:
    x: {value: 1, sd: 30}
