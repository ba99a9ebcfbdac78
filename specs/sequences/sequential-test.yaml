title: "Wald's sequential test of a coin that leans one way or the other"
source: "The gambler's ruin: the log ratio moves by one step up or down, and stops 3 below or 5 above its start."
likelihood:
  head: bernoulli(p)
hypotheses:
  tails: {given: {p: 0.4}}
  heads: {given: {p: 0.6}}
test:
  rule: sequential
  threshold: [1.5^-3, 1.5^5]
observation:
  head: [1, 0, 1, 1, 0, 1, 1, 1, 1, 0]
expect:
  lrt:
    type_i: (1.5^3 - 1)/(1.5^8 - 1)
    type_ii: (1.5^5 - 1)/(1.5^8 - 1)
    stopped_at: 9
    decision: heads
