"""Answers for a random model from NumPy and SciPy alone, with their errors where they are sampled."""

import numpy as np
from scipy import optimize, special, stats

DRAWS = 2**14


def best_fit(model):
    """The greatest log likelihood that a local search finds from the true values. The global one is no less."""
    bounds = [law.reference.support() for law in model.priors.values()]
    steps = 1e-6 * np.eye(len(bounds))

    def misfit(x):
        values = -model.log_likelihood(np.vstack([x, x + steps, x - steps]))
        return values[0], np.nan_to_num(np.subtract(*np.split(values[1:], 2)) / 2e-6, posinf=0, neginf=0)

    return -optimize.minimize(misfit, list(model.truth.values()), jac=True, bounds=bounds, options={"maxfun": 80}).fun


def posterior(model, rng):
    """[log evidence, *means] and their standard errors by adaptive importance sampling, or None if it is poor.

    It works on normal scores of the prior, which is a quarter of the proposal, so that no weight is unbounded.
    """
    laws, size = [law.reference for law in model.priors.values()], len(model.priors)
    prior = stats.multivariate_normal(np.zeros(size))
    centre, shape = np.array([special.ndtri(x.cdf(at)) for x, at in zip(laws, model.truth.values(), strict=True)]), 0.1
    for count in (2000, 2000, 2000, 4000, DRAWS):
        fitted = stats.multivariate_t(centre, shape * np.eye(size) if np.ndim(shape) == 0 else shape, df=4)
        z = np.vstack([law.rvs(n, rng).reshape(n, size) for law, n in ((prior, count // 4), (fitted, 3 * count // 4))])
        points = np.column_stack([law.ppf(special.ndtr(z[:, i].clip(-8, 8))) for i, law in enumerate(laws)])
        log_proposal = np.logaddexp(prior.logpdf(z) + np.log(0.25), fitted.logpdf(z) + np.log(0.75))
        log_weights = model.log_likelihood(points) + prior.logpdf(z) - log_proposal
        weights = special.softmax(log_weights)
        tempered = np.minimum(weights, np.sort(weights)[-10 * size])
        centre, shape = np.average(z, 0, tempered), np.atleast_2d(np.cov(z.T, aweights=tempered)) + 1e-9 * np.eye(size)
    if weights @ weights > 1 / 1500:
        return None
    means = weights @ points
    errors = np.sqrt(weights**2 @ np.column_stack([np.ones(DRAWS), (points - means) ** 2]))
    return np.array([special.logsumexp(log_weights) - np.log(DRAWS), *means]), errors


def expectation(law, g, breakpoints):
    """E[g(Y)] for a continuous law, by Gauss-Legendre panels between its quantiles and these points."""
    tails = np.geomspace(1e-30, 0.5, 300)
    edges = np.concatenate([law.ppf(tails), law.isf(tails), breakpoints])
    edges = np.unique(edges[np.isfinite(edges)].clip(*law.support()))
    nodes, weights = np.polynomial.legendre.leggauss(30)
    half = np.diff(edges)[:, None] / 2
    y = edges[:-1, None] + half * (1 + nodes)
    return float(np.sum(half * weights * law.pdf(y) * g(y)))
