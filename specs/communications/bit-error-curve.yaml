title: Symbol and bit error rates of 64-QAM in white noise
source: Closed forms, the one for the bits a sum of five normal tails (Cho and Yoon, 2002)
# estcli lrt bit-error-curve.yaml --sweep EbN0=0:20:21 --plot
# estcli lrt bit-error-curve.yaml --find EbN0=0:30 --until bit_error_rate=1e-6
let:
  EbN0: 14  # in dB
  d: sqrt(2*db2pow(EbN0)/7)  # half the distance between neighbours, in the noise's sd
prior:
  x: qam(64)
likelihood:
  y: x + complex_normal(0, var=db2pow(-EbN0)/6)
expect:
  lrt:
    p_error: 1 - (1 - 7/4*Phi(-d))^2
    bit_error_rate: (7*Phi(-d) + 6*Phi(-3*d) - Phi(-5*d) + Phi(-9*d) - Phi(-13*d))/12
