# The lots are a sample of all lots, so their effects are latent. With the mean latent and flat too, `ml` is REML.
# In a balanced design that is the analysis of variance: within^2 = MSW, and between^2 = (MSB - MSW)/4.
title: Variation between lots, by REML
data: lots.csv
prior:
  between: flat(0, inf)
  within: flat(0, inf)
latent:
  mu: flat
  u: {dist: "normal(0, sd=between)", per: lot}
likelihood:
  strength: normal(mu + u[lot], sd=within)
derived:
  share: between^2/(between^2 + within^2)
expect:
  ml:
    between: 2.48233761
    within: 1.09384642
    latent:
      mu: {value: 50.765, sd: 1.13676075}
      u: {labels: [A, B, C, D, E], value: [-0.41962971, 2.6083801, 2.4176393, -2.1124541, -2.4939357]}
