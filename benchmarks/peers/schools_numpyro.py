"""Posterior mean of non-centred eight schools: mu, tau, then the eight school effects."""

import json

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
sigma = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def model():
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([8]))
    numpyro.sample("y", dist.Normal(numpyro.deterministic("theta", mu + tau * z), sigma), obs=y)


mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=16_000, progress_bar=False)
mcmc.run(jax.random.PRNGKey(0))
s = mcmc.get_samples()
draws = np.column_stack([s["mu"], s["tau"], s["theta"]]).astype(float)
ess = numpyro.diagnostics.effective_sample_size(draws[None])
print(json.dumps({"mean": draws.mean(0).tolist(), "mcse_over_sd": ess.min() ** -0.5}))
