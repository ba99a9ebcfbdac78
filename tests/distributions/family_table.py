"""Every scalar family at a few parameter values, beside the same law in scipy.stats."""

import numpy as np
from scipy import stats

from estcli.distributions.catalogue import make_family
from estcli.graph.expr import as_expr


def family(name, /, **arguments):
    return make_family(name, [], {key: as_expr(x) for key, x in arguments.items()})


FAMILY_CASES = [
    ("normal", {"mean": 1.5, "sd": 2}, stats.norm(1.5, 2)),
    ("normal", {"mean": -1, "var": 3}, stats.norm(-1, 3**0.5)),
    ("normal", {"mean": 0.5, "precision": 4}, stats.norm(0.5, 0.5)),
    ("student_t", {"df": 5.5, "loc": 1, "scale": 2}, stats.t(5.5, 1, 2)),
    ("student_t", {"df": 300}, stats.t(300)),
    ("cauchy", {"loc": 1, "scale": 2}, stats.cauchy(1, 2)),
    ("laplace", {"loc": 1, "scale": 2}, stats.laplace(1, 2)),
    ("logistic", {"loc": 1, "scale": 2}, stats.logistic(1, 2)),
    ("gumbel", {"loc": 1, "scale": 2}, stats.gumbel_r(1, 2)),
    ("exponential", {"rate": 3}, stats.expon(scale=1 / 3)),
    ("exponential", {"mean": 3}, stats.expon(scale=3)),
    ("gamma", {"shape": 2.5, "rate": 3}, stats.gamma(2.5, scale=1 / 3)),
    ("gamma", {"shape": 0.6, "scale": 3}, stats.gamma(0.6, scale=3)),
    ("gamma", {"shape": 40, "scale": 3}, stats.gamma(40, scale=3)),
    ("inverse_gamma", {"shape": 6.5, "scale": 3}, stats.invgamma(6.5, scale=3)),
    ("lognormal", {"mu": 1, "sigma": 0.5}, stats.lognorm(0.5, scale=np.e)),
    ("lognormal", {"mu": 1, "var": 0.25}, stats.lognorm(0.5, scale=np.e)),
    ("half_normal", {"scale": 2}, stats.halfnorm(scale=2)),
    ("half_cauchy", {"scale": 2}, stats.halfcauchy(scale=2)),
    ("weibull", {"shape": 1.7, "scale": 2}, stats.weibull_min(1.7, scale=2)),
    ("pareto", {"shape": 6, "minimum": 2}, stats.pareto(6, scale=2)),
    ("chi_squared", {"df": 3}, stats.chi2(3)),
    ("noncentral_chi_squared", {"df": 3, "nc": 4}, stats.ncx2(3, 4)),
    ("noncentral_chi_squared", {"df": 30, "nc": 400}, stats.ncx2(30, 400)),
    ("noncentral_chi_squared", {"df": 0.8, "nc": 2}, stats.ncx2(0.8, 2)),
    ("rayleigh", {"sigma": 2}, stats.rayleigh(scale=2)),
    ("rice", {"nu": 3, "sigma": 2}, stats.rice(1.5, scale=2)),
    ("rice", {"nu": 12, "sigma": 2}, stats.rice(6, scale=2)),
    ("nakagami", {"m": 1.8, "omega": 4}, stats.nakagami(1.8, scale=2)),
    ("uniform", {"low": -1, "high": 3}, stats.uniform(-1, 4)),
    ("log_uniform", {"low": 0.5, "high": 30}, stats.loguniform(0.5, 30)),
    ("triangular", {"low": -1, "mode": 0.3, "high": 3}, stats.triang(0.325, -1, 4)),
    ("beta", {"a": 2.5, "b": 4}, stats.beta(2.5, 4)),
    ("beta", {"a": 0.7, "b": 0.9}, stats.beta(0.7, 0.9)),
    ("beta", {"a": 2000, "b": 3000}, stats.beta(2000, 3000)),
    ("von_mises", {"mean": 0, "kappa": 2}, stats.vonmises_line(2)),
    ("bernoulli", {"p": 0.3}, stats.bernoulli(0.3)),
    ("bernoulli", {"logit": np.log(3)}, stats.bernoulli(0.75)),
    ("binomial", {"n": 12, "p": 0.3}, stats.binom(12, 0.3)),
    ("binomial", {"n": 20000, "logit": np.log(3)}, stats.binom(20000, 0.75)),
    ("poisson", {"rate": 3.5}, stats.poisson(3.5)),
    ("poisson", {"rate": 400}, stats.poisson(400)),
    ("geometric", {"p": 0.3}, stats.geom(0.3)),
    ("geometric_failures", {"p": 0.3}, stats.geom(0.3, loc=-1)),
    ("pascal", {"successes": 4, "p": 0.3}, stats.nbinom(4, 0.3, loc=4)),
    ("negative_binomial", {"successes": 2.5, "p": 0.3}, stats.nbinom(2.5, 0.3)),
    ("negative_binomial", {"mean": 6, "dispersion": 2}, stats.nbinom(2, 0.25)),
    ("negative_binomial", {"successes": 2500, "p": 0.3}, stats.nbinom(2500, 0.3)),
    ("hypergeometric", {"population": 40, "successes": 25, "draws": 20}, stats.hypergeom(40, 25, 20)),
    ("hypergeometric", {"population": 9000, "successes": 2500, "draws": 2000}, stats.hypergeom(9000, 2500, 2000)),
    ("beta_binomial", {"n": 12, "a": 2.5, "b": 0.8}, stats.betabinom(12, 2.5, 0.8)),
    ("beta_binomial", {"n": 3000, "a": 2500, "b": 1800}, stats.betabinom(3000, 2500, 1800)),
    ("discrete_uniform", {"low": -2, "high": 7}, stats.randint(-2, 8)),
    ("scipy.fisk", {"c": 6, "scale": 3}, stats.fisk(6, scale=3)),
    ("scipy.genextreme", {"c": 0.2, "loc": 1, "scale": 2}, stats.genextreme(0.2, 1, 2)),
    ("scipy.maxwell", {"scale": 2}, stats.maxwell(scale=2)),
    ("scipy.nbinom", {"n": 3.5, "p": 0.4}, stats.nbinom(3.5, 0.4)),
]
FAMILY_IDS = [f"{name}{tuple(arguments.values())}" for name, arguments, _ in FAMILY_CASES]
