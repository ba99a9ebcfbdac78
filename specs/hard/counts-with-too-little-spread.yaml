# A negative binomial's variance is above its mean, and these counts have less.
# The fit improves for ever on its way to the Poisson limit, where an optimiser would report wherever it stopped.
title: A negative binomial for counts that vary less than a Poisson's
prior:
  size: flat(0, inf)
  p: flat(0, 1)
likelihood:
  y: negative_binomial(successes=size, p=p)
observation:
  y: [2, 3, 2, 3, 4, 3, 1, 3]
expect:
  ml: {status: no_answer, reason: not_attained}
