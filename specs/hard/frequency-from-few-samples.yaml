title: A frequency from six irregular samples, among thousands of local maxima
source: The samples are exact, so the residuals vanish at 3.7. The information is sum((2 pi t sin(2 pi f t))^2) / sd^2.
let:
  t: [0.31, 13.93, 57.17, 141.42, 271.83, 577.21]
prior:
  f: uniform(0.5, 5)   # the last sample alone goes through 2,600 cycles in this range
likelihood:
  y: cos(2*pi*f*t) + normal(0, sd=0.1)
observation:
  y: cos(2*pi*3.7*t)
expect:
  map: {f: 3.7, unique: true}
  ml:
    f: {value: 3.7, se: 2.650456649e-05}
    log_likelihood: -6*log(0.1*sqrt(2*pi))
