title: "Failure rates of eight pumps, which borrow strength from each other"
source: "Made-up counts. Each rate integrates out as a negative binomial, and the shape on a grid of its logarithm."
# The rates are integrated out pump by pump, so one unknown is left and nothing is sampled but the rates' intervals.
let:
  years: [9.4, 1.6, 6.3, 12.6, 0.5, 3.1, 1.0, 1.0]
prior:
  shape: exponential(rate=1)
  rate: {dist: "gamma(shape=shape, rate=1)", size: 8}
likelihood:
  failures: poisson(rate*years)
observation:
  failures: [5, 0, 5, 14, 3, 19, 1, 1]
expect:
  mmse:
    shape: {value: 1.5543167, sd: 0.4487570}
    rate: {value: [0.6302228, 0.5978141, 0.8978516, 1.1436998, 3.0362112, 5.013248, 1.2771584, 1.2771584]}
