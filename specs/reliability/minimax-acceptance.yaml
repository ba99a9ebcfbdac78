# Nobody knows how often a batch is faulty, so the test makes the worse of the two errors as small as it can be.
title: Accepting a batch on one life, by the minimax rule
source: Closed form. With u = exp(-edge/200), the errors are 1 - u and u^2, which meet at the golden ratio
let:
  u: (sqrt(5) - 1)/2
likelihood:
  hours: exponential(mean=life)
hypotheses:
  sound: {given: {life: 200}}
  faulty: {given: {life: 100}}
test: {rule: minimax}
expect:
  lrt:
    region: [[0, -200*log(u)]]
    type_i: 1 - u
    type_ii: u^2
    least_favourable: {sound: 2*u/(1 + 2*u)}
