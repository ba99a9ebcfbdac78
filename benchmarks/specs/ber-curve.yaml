let:
  EbN0: 10
prior:
  x: qam(64)
likelihood:
  y: x + complex_normal(0, var=db2pow(-EbN0)/6)
