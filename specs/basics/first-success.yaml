# A coin's chance of heads, X, has density 2x on [0, 1]. It is tossed until it shows heads, which takes three tosses.
title: First success on the third trial
source: Closed form. The posterior is Beta(3, 3), and Y has no variance because E[1/X^2] diverges
prior:
  x: {pdf: 2*x, support: [0, 1]}
likelihood:
  y: geometric(p=x)
observation:
  y: 3
expect:
  map: {x: 1/2}
  ml: {x: 1/3}
  mmse:
    x: {value: 1/2, sd: sqrt(1/28)}
  lmmse: {status: no_answer, reason: no_variance}
