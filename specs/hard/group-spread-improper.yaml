title: A 1/tau prior on the spread of group means leaves no posterior
source: As tau goes to 0 the likelihood tends to a positive limit, and 1/tau has no finite integral there.
prior:
  mu: flat
  tau: log_uniform(0, inf)   # half_normal(10) would do
  theta: {dist: "normal(mu, sd=tau)", size: 6}
likelihood:
  y: normal(theta, sd=1)
observation:
  y: [2, 9, -4, 6, 13, 1]
expect:
  mmse: {status: no_answer, reason: improper_posterior}
