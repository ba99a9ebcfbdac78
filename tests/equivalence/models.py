"""Random models of one to six unknowns, each with its density on scipy.stats, and the ways to write one as a spec."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

FUNCTIONS = {name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "abs", "pi", "floor")}
FUNCTIONS |= {"sigmoid": special.expit, "min": np.minimum, "max": np.maximum}


def value_of(formula, values):
    """A spec's formula, worked out by NumPy."""
    return eval(formula.replace("^", "**"), FUNCTIONS, values)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


class Law(NamedTuple):
    """A family's call, its density written out in `{y}`, and the same law in scipy.stats."""

    family: str
    density: str
    reference: Any


def real_law(rng, centre, spread):
    z = f"(({{y}} - {centre})/{spread})"
    laws = [
        Law(f"normal({centre}, sd={spread})", f"exp(-{z}^2/2)/({spread}*sqrt(2*pi))", stats.norm(centre, spread)),
        Law(f"laplace({centre}, {spread})", f"exp(-abs{z})/(2*{spread})", stats.laplace(centre, spread)),
        Law(f"logistic({centre}, {spread})", f"1/(4*{spread}*cosh({z}/2)^2)", stats.logistic(centre, spread)),
        Law(f"gumbel({centre}, {spread})", f"exp(-{z} - exp(-{z}))/{spread}", stats.gumbel_r(centre, spread)),
    ]
    return laws[rng.choice(4, p=[0.64, 0.1, 0.16, 0.1])]


def positive_law(rng, size):
    k, z = int(rng.integers(2, 6)), f"({{y}}/{size})"
    gamma = f"{k}^{k}*{z}^{k - 1}*exp(-{k}*{z})/factorial({k - 1})/{size}"
    laws = [
        Law(f"gamma({k}, scale={size}/{k})", gamma, stats.gamma(k, scale=size / k)),
        Law(f"half_normal({size})", f"sqrt(2/pi)*exp(-{z}^2/2)/{size}", stats.halfnorm(scale=size)),
        Law(f"exponential(mean={size})", f"exp(-{z})/{size}", stats.expon(scale=size)),
        Law(f"weibull({k}, {size})", f"{k}*{z}^{k - 1}*exp(-{z}^{k})/{size}", stats.weibull_min(k, scale=size)),
        Law(f"lognormal(log({size}), sigma=0.5)", f"sqrt(2/pi)*exp(-2*log{z}^2)/{{y}}", stats.lognorm(0.5, scale=size)),
    ]
    return pick(rng, laws)


def bounded_law(rng, low, high):
    width = high - low
    z = f"(({{y}} - {low})/{width})"
    laws = [
        Law(f"uniform({low}, {high})", f"1/{width} + 0*{{y}}", stats.uniform(low, width)),
        Law(f"{low} + {width}*beta(2, 3)", f"12*{z}*(1 - {z})^2/{width}", stats.beta(2, 3, low, width)),
    ]
    return pick(rng, laws)


# Each is a formula of the times t, from 0 to 10, with a prior for each unknown: (maker, its arguments).
CURVES = [
    ("a + 0*t", {"a": (real_law, 1, 2)}),
    ("a*t/5", {"a": (positive_law, 1)}),
    ("a + b*t", {"a": (real_law, 0, 1), "b": (real_law, 0, 0.2)}),
    ("a + b*t + c*(t - 5)^2", {"a": (real_law, 0, 1), "b": (real_law, 0, 0.2), "c": (real_law, 0, 0.05)}),
    ("2*exp(-r*t)", {"r": (positive_law, 0.3)}),
    ("a*exp(-r*t)", {"a": (positive_law, 2), "r": (positive_law, 0.3)}),
    ("c + a*exp(-r*t)", {"c": (real_law, 0, 1), "a": (bounded_law, 1, 4), "r": (bounded_law, 0.125, 1)}),
    ("a*t/(h + t)", {"a": (positive_law, 3), "h": (positive_law, 2)}),
    ("a*sigmoid((t - m)/h)", {"a": (bounded_law, 1, 4), "m": (bounded_law, 2, 8), "h": (bounded_law, 0.5, 2)}),
    ("a*exp(-((t - m)/h)^2/2)", {"a": (bounded_law, 1, 4), "m": (bounded_law, 0, 10), "h": (bounded_law, 0.5, 3)}),
    ("a*cos(w*t) + b*sin(w*t)", {"a": (real_law, 1, 1), "b": (real_law, 0, 1), "w": (bounded_law, 0.5, 2.5)}),
    ("a*sin(w*t + p)", {"a": (bounded_law, 1, 3), "w": (bounded_law, 0.5, 1.5), "p": (bounded_law, 0, 6)}),
    ("a + b*max(t - m, 0)", {"a": (real_law, 0, 1), "b": (bounded_law, 0.25, 1), "m": (bounded_law, 2, 8)}),
    (
        "a + b*t + c*sin(t) + d*cos(t) + f*sqrt(t)",
        {name: (real_law, 0, spread) for name, spread in zip("abcdf", (1, 0.2, 0.5, 0.5, 0.3), strict=True)},
    ),
    (
        "c + b*t + a*exp(-((t - m)/h)^2/2)",
        {"c": (real_law, 0, 1), "b": (real_law, 0, 0.1), "a": (bounded_law, 2, 4)}
        | {"m": (bounded_law, 2, 8), "h": (bounded_law, 0.75, 2)},
    ),
]

# Each is written in the curve `mu` and the spread `s`. Those that only shift and scale come first.
NOISES = {
    "normal": Law("normal(mu, sd=s)", "exp(-((y - mu)/s)^2/2)/(s*sqrt(2*pi))", lambda mu, s: stats.norm(mu, s)),
    "logistic": Law("logistic(mu, s)", "exp(-(y - mu)/s)/(s*(1 + exp(-(y - mu)/s))^2)", stats.logistic),
    "student": Law("student_t(4, mu, s)", "3/8*(1 + ((y - mu)/s)^2/4)^-2.5/s", lambda mu, s: stats.t(4, mu, s)),
    "laplace": Law("laplace(mu, s)", "exp(-abs(y - mu)/s)/(2*s)", stats.laplace),
    "lognormal": Law(
        "lognormal(mu, sigma=s)",
        "exp(-(log(y) - mu)^2/(2*s^2))/(y*s*sqrt(2*pi))",
        lambda mu, s: stats.lognorm(s, scale=np.exp(mu)),
    ),
    "weibull": Law(
        "weibull(1/s, exp(mu))",
        "(y/exp(mu))^(1/s)*exp(-(y/exp(mu))^(1/s))/(s*y)",
        lambda mu, s: stats.weibull_min(1 / s, scale=np.exp(mu)),
    ),
    "poisson": Law(
        "poisson(3*exp(mu/2))",
        "(3*exp(mu/2))^y*exp(-3*exp(mu/2))/factorial(y)",
        lambda mu, s: stats.poisson(3 * np.exp(mu / 2)),
    ),
    "binomial": Law(
        "binomial(20, logit=mu)",
        "choose(20, y)*sigmoid(mu)^y*(1 - sigmoid(mu))^(20 - y)",
        lambda mu, s: stats.binom(20, special.expit(mu)),
    ),
}
NOISE_SHARES = [0.34, 0.1, 0.1, 0.08, 0.08, 0.08, 0.11, 0.11]
SHIFTING, COUNTS = ("normal", "logistic", "student", "laplace"), ("poisson", "binomial")


@dataclass
class Model:
    priors: dict[str, Law]
    curve: str
    noise: str
    spread: float | None  # None where `s` is an unknown
    t: np.ndarray
    truth: dict[str, float]
    y: np.ndarray

    def law_of_data(self, values):
        """Each unknown's values have a last axis of length 1, or none."""
        mu = value_of(self.curve, {**values, "t": self.t})
        return NOISES[self.noise].reference(mu, values.get("s", self.spread))

    def log_likelihood(self, points):
        """At points[..., unknown]."""
        law = self.law_of_data({name: points[..., i, None] for i, name in enumerate(self.priors)})
        return np.nan_to_num((law.logpmf if self.noise in COUNTS else law.logpdf)(self.y).sum(-1), nan=-np.inf)

    def log_prior(self, points):
        return sum(law.reference.logpdf(points[..., i]) for i, law in enumerate(self.priors.values()))


def random_model(rng):
    curve, makers = pick(rng, CURVES)
    noise = str(rng.choice(list(NOISES), p=NOISE_SHARES))
    priors = {name: maker(rng, *arguments) for name, (maker, *arguments) in makers.items()}
    spread = round(rng.uniform(0.15, 0.6), 2)
    if noise not in COUNTS and rng.random() < 0.6:
        priors["s"], spread = positive_law(rng, spread), None
    t = np.sort(rng.uniform(0, 10, rng.integers(3 + 3 * len(priors), 12 + 4 * len(priors)))).round(2)
    truth = {name: float(law.reference.ppf(rng.uniform(0.2, 0.85))) for name, law in priors.items()}
    model = Model(priors, curve, noise, spread, t, truth, t)
    model.y = np.array([float(f"{y:.4g}") for y in model.law_of_data(truth).rvs(t.shape, random_state=rng)])
    return model


class Writing(NamedTuple):
    """A spec, in which the model's own unknown x is the derived `x_`. Its data are `unit` times the model's."""

    spec: dict
    unit: float = 1
    fixing: Any = None  # the model's values of the unknowns -> the spec's


def written(model, rng=None):
    """The plain spec or, with a generator, one of the equivalent ones."""

    def chance(p):
        return rng is not None and rng.random() < p

    let, prior, inverses = {"t": model.t.tolist()}, {}, {}
    for name, law in model.priors.items():
        if chance(0.5):
            prior[f"u{name}"], let[name], inverses[name] = reparametrised(law, f"u{name}", rng)
        else:
            prior[name] = as_formula(law, name, *law.reference.support()) if chance(0.4) else law.family
    let |= {"mu": model.curve} | ({} if model.spread is None else {"s": model.spread})
    noise, y, unit = NOISES[model.noise], model.y, 1
    law = noise.family
    if chance(0.4):
        kind, high = "pmf" if model.noise in COUNTS else "pdf", 20 if model.noise == "binomial" else np.inf
        law = {kind: noise.density, "support": [-np.inf if model.noise in SHIFTING else 0, high]}
    elif model.noise in SHIFTING and chance(0.5):
        unit, origin = pick(rng, [(1e-6, 0), (1000, 0), (1, 5000), (0.01, 1)])
        law, y = f"{origin} + {unit}*{law}", origin + unit * y
    likelihood, observation = {"y": law}, {"y": y.tolist()}
    if chance(0.25):
        prior["idle"], likelihood["k"], observation["k"] = "gamma(3, rate=1)", "poisson(idle)", 2
    if chance(0.5):
        prior = {name: prior[name] for name in rng.permutation(list(prior)).tolist()}

    def fixing(values):
        return dict(
            (f"u{name}", float(inverses[name](x))) if name in inverses else (name, x) for name, x in values.items()
        )

    derived = {f"{name}_": name for name in model.priors}
    spec = {"let": let, "prior": prior, "likelihood": likelihood, "observation": observation, "derived": derived}
    return Writing(spec, unit, fixing)


def as_formula(law, variable, low, high, inner=None, slope="1"):
    density = law.density.format(y=inner or variable)
    return {"pdf": density if slope == "1" else f"({density})*{slope}", "support": [float(low), float(high)]}


def reparametrised(law, u, rng):
    """The prior of a new unknown u, the old unknown as a formula of it, and the inverse of that."""
    low, high = law.reference.support()
    if low == 0 and high == np.inf and rng.random() < 0.5:
        return as_formula(law, u, -np.inf, np.inf, f"exp({u})", f"exp({u})"), f"exp({u})", np.log
    unit, origin = pick(rng, [(2.0**-20, 0), (4096, 0), (1, 2000), (1, 2460000), (0.125, -300)])
    old = f"(({u} - {origin})/{unit})"
    prior = f"{origin} + {unit}*({law.family})"
    if rng.random() < 0.3:
        prior = as_formula(law, u, origin + unit * low, origin + unit * high, old, f"1/{unit}")
    return prior, old, lambda x: origin + unit * x
