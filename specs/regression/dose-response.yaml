title: Insects killed at eight doses, twenty at each
source: >-
  Made-up counts. Newton's method on the logistic likelihood, roots of its profile, and a parametric bootstrap of
  100,000 refits. Add --plot for the dose curve.
let:
  dose: [1, 2, 4, 8, 16, 32, 64, 128]
prior:
  a: flat
  b: flat
likelihood:
  killed: binomial(20, sigmoid(a + b*log(dose)))
observation:
  killed: [1, 2, 4, 9, 13, 14, 19, 20]
derived:
  median_dose: exp(-a/b)
predict:
  killed_at_50: {like: killed, at: {dose: 50}}
level: 0.95
goodness: true
expect:
  ml:
    median_dose: {value: 10.5205096, interval: [7.57211937, 14.5934026], interval_method: profile}
    killed_at_50: 17.7871334
    goodness: {statistic: deviance, value: 3.48525864, df: 6, p_value: {value: 0.832, tolerance: {abs: 0.02}}}
