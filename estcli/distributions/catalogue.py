"""The families that a spec can name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module

from estcli.distributions.arguments import bind
from estcli.distributions.base import Distribution
from estcli.distributions.family import Family
from estcli.graph.expr import Expr
from estcli.spec.suggestions import closest

NAMES_BY_MODULE = {
    "real": "normal student_t cauchy laplace logistic gumbel",
    "positive": "exponential gamma chi_squared inverse_gamma lognormal half_normal half_cauchy weibull pareto",
    "amplitudes": "rayleigh nakagami rice noncentral_chi_squared",
    "bounded": "uniform discrete_uniform log_uniform triangular beta von_mises flat flat_integer",
    "counts": "binomial bernoulli poisson hypergeometric beta_binomial",
    "waits": "negative_binomial pascal geometric_failures geometric",
    "tables": "categorical",
    "ordinal": "ordered_logistic",
    "vectors": "multivariate_normal dirichlet multinomial",
    "complex_laws": "complex_normal multivariate_complex_normal complex_flat",
    "constellations": "pam psk qam",
}
_MODULES = {name: module for module, names in NAMES_BY_MODULE.items() for name in names.split()}


class _Families(Mapping[str, type[Family]]):
    """A module is imported only when one of its families is looked up."""

    def __getitem__(self, name: str) -> type[Family]:
        return families_of(_MODULES[name])[name]

    def __contains__(self, name: object) -> bool:
        return name in _MODULES

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


@cache
def families_of(module: str) -> dict[str, type[Family]]:
    members = vars(import_module(f"estcli.distributions.{module}")).values()
    return {x.name: x for x in members if isinstance(x, type) and issubclass(x, Family) and "name" in vars(x)}


# Each class has `name`, `signature()`, `support_text`, `density_text` and a docstring, all meant for users.
FAMILIES = _Families()

# Other tools' names, in lower case and without underscores.
OTHER_NAMES = {
    "normal": "n norm gaussian gauss",
    "student_t": "t student students studentst tdist",
    "cauchy": "lorentz lorentzian",
    "laplace": "doubleexponential laplacian dexp",
    "logistic": "logis",
    "gumbel": "gumbelr extremevalue",
    "exponential": "exp expon expo",
    "gamma": "erlang",
    "inverse_gamma": "invgamma ig",
    "lognormal": "lognorm lnorm",
    "half_normal": "halfnorm",
    "weibull": "weibullmin wbl",
    "chi_squared": "chi2 chisq chisquare",
    "noncentral_chi_squared": "ncx2 noncentralchisquare",
    "rice": "rician ricean",
    "uniform": "u unif",
    "log_uniform": "reciprocal jeffreys",
    "triangular": "triang triangle",
    "bernoulli": "bern ber",
    "binomial": "binom bin b",
    "poisson": "pois poiss po",
    "geometric": "geom geo",
    "negative_binomial": "nbinom negbin negbinomial nb negbinomial2 nbinom2",
    "ordered_logistic": "orderedlogit ologit polr",
    "hypergeometric": "hypergeom hyper",
    "beta_binomial": "betabinom",
    "discrete_uniform": "randint uniformint",
    "categorical": "cat",
    "multivariate_normal": "mvn mvnormal mvnorm multinormal",
    "complex_normal": "cn cnormal complexgaussian cgauss",
    "multinomial": "multinom",
    "flat": "improper improperuniform",
}


def suggest_family(name: str) -> str | None:
    """The family that a misspelling, or another tool's name, stands for."""
    known = {family.replace("_", ""): family for family in FAMILIES}
    known |= {other: family for family, others in OTHER_NAMES.items() for other in others.split()}
    word = name.rpartition(".")[2].casefold().replace("_", "")
    from_r = known.get(word[1:]) if len(word) > 3 and word[0] in "dr" else None  # dnorm, rpois
    return known.get(word) or from_r or known.get(closest(word, (x for x in known if len(x) > 3), cutoff=0.75) or "")


def make_family(name: str, positional: Sequence[Expr], named: Mapping[str, Expr]) -> Distribution:
    """The law that a call names. Mistakes raise Invalid, with no location."""
    if name.startswith("scipy."):
        from estcli.distributions.borrowed import borrow

        return borrow(name.removeprefix("scipy.").removeprefix("stats."), positional, named)
    family = FAMILIES[name]
    law = family(**bind(name, list(family.parameters.values()), positional, named))
    law.check_arguments()
    return law
