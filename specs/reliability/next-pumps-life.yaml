title: The life of the next pump, after a test stopped with two still running
source: >-
  Five failures in 6,000 hours make the rate gamma(7, rate 8000), so the next life is Lomax: it passes t with
  probability (1 + t/8000)^-7.
let:
  hours: [150, 420, 610, 800, 1020, 1500, 1500]
prior:
  rate: gamma(2, rate=2000)
likelihood:
  life: exponential(rate=rate)
observation:
  life: {values: hours, right_censored: hours >= 1500}
predict:
  next_life: {like: life}
derived:
  lasts_500: next_life > 500
expect:
  mmse:
    next_life: {value: 8000/6, median: 8000*(2^(1/7) - 1)}
    lasts_500: (1 + 500/8000)^-7
  ml:
    next_life: 6000/5
    lasts_500: exp(-500*5/6000)
