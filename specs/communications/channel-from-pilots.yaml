title: Two taps of a channel from six pilots
source: The complex normal posterior in closed form
let:
  pilots: [1, 1j, -1, 1, -1j, 1j]
prior:
  h: complex_normal(0, var=[0.7, 0.3])
likelihood:
  y: conv(pilots, h) + complex_normal(0, var=0.1)
observation:
  y: [1.15-0.3j, 0.18+0.97j, -1.1+0.05j, 0.44-0.32j, 0.2-0.35j, 0.68+0.36j, -0.22+0.14j]
expect:
  mmse:
    h:
      value: {re: [0.7160252809, 0.1768820225], im: [-0.08179775281, 0.3253230337]}
      sd: [0.1366739744, 0.1346030368]
