title: Every low dose fails and every high dose works
source: The likelihood rises towards 1 as the slope grows, so it has no maximum
let:
  dose: [10, 20, 30, 40]
prior:
  a: flat
  b: flat   # with proper priors, map and mmse have answers
likelihood:
  cured: bernoulli(logit=a + b*dose)
observation:
  cured: [0, 0, 1, 1]
expect:
  ml: {status: no_answer, reason: not_attained}
