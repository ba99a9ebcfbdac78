title: QPSK on two antennas in Rayleigh fading
source: The closed form for maximal-ratio combining (Proakis and Salehi, "Digital Communications", 2008)
# The gains are observed, so the receiver knows them.
# estcli lrt diversity-in-fading.yaml --sweep EbN0=0:30:16 --plot
let:
  EbN0: 15  # in dB, on each antenna
  mu: sqrt(1/(1 + db2pow(-EbN0)))
prior:
  x: psk(4)
likelihood:
  h: {dist: "complex_normal(0, var=1)", size: 2}
  y: h*x + complex_normal(0, var=db2pow(-EbN0)/2)
expect:
  lrt:
    bit_error_rate: (1 - mu)^2*(2 + mu)/4
