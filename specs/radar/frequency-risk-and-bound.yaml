title: Two estimators of a tone's frequency, beside the Cramér-Rao bound
source: The bound in closed form (Rife and Boorstyn, 1974). The risks are their limits at high SNR
# Kay's weighted phase differences reach the bound at high SNR, and leave it below about 8 dB.
# estcli risk frequency-risk-and-bound.yaml --sweep snr=0:20:11 --tolerance 0.03 --plot
# estcli crlb frequency-risk-and-bound.yaml --sweep snr=0:20:11 --plot
let:
  snr: 20  # in dB
  n: 16
  k: range(n - 1) + 1
prior:
  w: flat(-pi, pi)
  phase: flat(-pi, pi)
likelihood:
  y: exp(1j*(w*range(n) + phase)) + complex_normal(0, var=db2pow(-snr))
risk:
  at: {w: 0.5, phase: 0}
  estimators:
    weighted: {w: "sum(6*k*(n - k)*angle(y[1:]*conj(y[:-1])))/(n*(n^2 - 1))"}
    unweighted: {w: "mean(angle(y[1:]*conj(y[:-1])))"}
expect:
  crlb:
    crlb: {w: 6*db2pow(-snr)/(n*(n^2 - 1))}
  risk:
    estimators:
      weighted:
        w: {mse: {value: 6*db2pow(-snr)/(n*(n^2 - 1)), tolerance: {rel: 0.03}}}
      unweighted:
        w: {mse: {value: db2pow(-snr)/(n - 1)^2, tolerance: {rel: 0.03}}}
