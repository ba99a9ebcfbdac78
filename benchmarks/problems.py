"""Problems across the commands and features, each at any size n. `data` makes the columns of a CSV file."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    call: str
    sizes: tuple[int, int]  # a small one, and a large one that is also timed at ten times the size
    spec: str
    data: Callable[[np.random.Generator, int], dict[str, np.ndarray]] | None = None


def line(rng, n):
    x = rng.uniform(0, 10, n)
    return {"x": x, "y": 1 + 0.5 * x + rng.normal(0, 0.8, n)}


def lives(rng, n):
    life = 100 * rng.weibull(1.7, n)
    return {"hours": np.minimum(life, 120), "failed": life < 120}


def counts(rng, n):
    x = rng.normal(0, 1, n)
    return {"x": x, "y": rng.poisson(np.exp(0.7 + 0.4 * x))}


def tone(rng, n):
    return {"t": np.arange(n), "y": np.cos(0.9 * np.arange(n) + 0.4) + rng.normal(0, 0.5, n)}


def decay(rng, n):
    t = np.linspace(0, 5, n)
    return {"t": t, "y": 3 * np.exp(-0.8 * t) + 0.5 + rng.normal(0, 0.05, n)}


def clusters(rng, n):
    return {"y": np.where(rng.random(n) < 0.4, rng.normal(-2, 1, n), rng.normal(2, 1, n))}


def shift(rng, n):
    return {"t": np.arange(n), "y": rng.poisson(np.where(np.arange(n) < n // 3, 5, 2))}


def groups(rng, n):
    return {"y": rng.normal(rng.normal(1, 2, n), 1)}


def heavy(rng, n):
    return {"y": 3 + rng.standard_t(3, n)}


def pair(null, alternative, test="{alpha: 1e-5}"):
    """A test on n draws from one of two laws."""
    laws = [f'{{likelihood: {{y: {{dist: "{law}", size: n}}}}}}' for law in (null, alternative)]
    return f"hypotheses: {{h0: {laws[0]}, h1: {laws[1]}}}\ntest: {test}"


LOCATION = 'prior: {m: "normal(0, sd=10)"}\nlikelihood: {y: "%s"}'
LINE = """
prior: {a: "normal(0, sd=10)", b: "normal(0, sd=10)", s: half_normal(3)}
likelihood: {y: "a + b*x + %s"}
"""
WEIBULL = """
prior: {k: "lognormal(0, sigma=1)", s: "lognormal(4, sigma=2)"}
likelihood: {life: "weibull(k, s)"}
observation: {life: {values: hours, right_censored: failed == 0}}
derived: {b10: "s*(-log(0.9))^(1/k)"}
"""
POISSON = 'prior: {a: "normal(0, sd=3)", b: "normal(0, sd=3)"}\nlikelihood: {y: poisson(exp(a + b*x))}'
FREQUENCY = 'prior: {w: "uniform(0.1, 3)"}\nlikelihood: {y: "cos(w*t + 0.4) + normal(0, sd=0.5)"}'
CHANGE = """
prior: {k: "discrete_uniform(1, n - 1)", a: "gamma(2, rate=0.5)", b: "gamma(2, rate=0.5)"}
likelihood: {y: poisson(a if t < k else b)}
"""
MEAN_LIFE = 'prior: {r: "gamma(4, rate=2)"}\nlikelihood: {y: {dist: exponential(rate=r), size: n}}\n'

PROBLEMS = {
    "student location": Problem("map", (10, 10_000), LOCATION % "student_t(3, loc=m)", heavy),
    "laplace location": Problem("mmse", (10, 1000), LOCATION % "laplace(m, 1)", heavy),
    "logistic location, solve": Problem("solve", (10, 10_000), LOCATION % "logistic(m, 1)", heavy),
    "scipy location": Problem("ml", (10, 1000), LOCATION % "scipy.hypsecant(loc=m)", heavy),
    "written density": Problem(
        "mmse", (10, 10_000), "prior: {m: flat}\nlikelihood: {y: {pdf: 1/cosh(y - m)/pi}}", heavy
    ),
    "frequency": Problem("map", (20, 200), FREQUENCY, tone),
    "frequency posterior": Problem("mmse", (20, 200), FREQUENCY, tone),
    "line": Problem("ml --level 0.95", (20, 100_000), LINE % "normal(0, sd=s)", line),
    "line posterior": Problem("mmse", (20, 10_000), LINE % "normal(0, sd=s)", line),
    "line, linear": Problem("lmmse", (20, 10_000), LINE % "normal(0, sd=s)", line),
    "robust line": Problem("ml", (20, 1000), LINE % "laplace(0, s)", line),
    "censored lives": Problem("ml --level 0.9", (20, 10_000), WEIBULL, lives),
    "censored lives posterior": Problem("mmse", (20, 1000), WEIBULL, lives),
    "count regression": Problem("map", (20, 100_000), POISSON, counts),
    "count regression posterior": Problem("mmse", (20, 1000), POISSON, counts),
    "decay curve": Problem(
        "ml",
        (20, 10_000),
        'prior: {a: flat, r: flat, c: flat, s: "flat(0, inf)"}\nlikelihood: {y: "a*exp(-r*t) + c + normal(0, sd=s)"}',
        decay,
    ),
    "tone fit": Problem(
        "ml",
        (20, 500),
        'prior: {a: "flat(0, inf)", w: "flat(0.1, 3)", p: "flat(-pi, pi)"}\n'
        'likelihood: {y: "a*cos(w*t + p) + normal(0, sd=0.5)"}',
        tone,
    ),
    "mixture": Problem(
        "ml",
        (40, 2000),
        'prior: {w: "flat(0, 1)", a: "flat(-inf, 0)", b: "flat(0, inf)", s: "flat(0, inf)"}\n'
        'likelihood: {y: {mixture: [{weight: w, dist: "normal(a, sd=s)"}, {weight: 1 - w, dist: "normal(b, sd=s)"}]}}',
        clusters,
    ),
    "change point": Problem("map", (20, 200), CHANGE, shift),
    "change point posterior": Problem("mmse", (20, 50), CHANGE, shift),
    "hierarchy": Problem(
        "mmse",
        (8, 20),
        'prior: {m: flat, t: half_normal(5), x: {dist: "normal(m, sd=t)", size: n}}\n'
        'likelihood: {y: "normal(x, sd=1)"}',
        groups,
    ),
    "non-centred effects": Problem(
        "mmse",
        (8, 20),
        'prior: {a: "normal(0, sd=5)", b: "normal(0, sd=5)", s: half_normal(1),'
        ' z: {dist: "normal(0, sd=1)", size: n}}\n'
        'likelihood: {y: "poisson(exp(a + b*x + s*z))"}',
        counts,
    ),
    "drifting counts": Problem(
        "mmse",
        (10, 20),
        'prior: {s: half_normal(1), "x[0]": "normal(0, sd=5)", "x[k]": "normal(x[k-1], sd=s)"}\n'
        'likelihood: {y: "poisson(exp(x))"}',
        shift,
    ),
    "smoothing": Problem(
        "mmse",
        (10, 100),
        'prior: {x: "multivariate_normal(0*ones(n), toeplitz(0.9^range(n)))"}\nlikelihood: {y: "normal(x, sd=1)"}',
        groups,
    ),
    "test, logistic noise": Problem("lrt", (5, 10_000), pair("logistic(0, 1)", "logistic(8/sqrt(n), 1)")),
    "test, counts": Problem("lrt", (5, 10_000), pair("poisson(2)", "poisson(2 + 7/sqrt(n))")),
    "test, ROC": Problem("lrt --roc", (5, 1000), pair("weibull(1.5, 1)", "weibull(1.5, 1 + 2/sqrt(n))")),
    "test, own statistic": Problem(
        "lrt", (5, 10_000), pair("normal(0, 1)", "normal(0, sd=1 + 3/sqrt(n))", "{statistic: sum(abs(y)), alpha: 1e-5}")
    ),
    "generalised test": Problem(
        "lrt",
        (8, 20),
        'prior: {m: flat}\nlikelihood: {y: "normal(m, sd=2)"}\nhypotheses: {h0: {given: {m: 0}}, h1: {}}',
        groups,
    ),
    "risk at a value": Problem("risk", (5, 20), MEAN_LIFE + "risk: {at: {r: 2}}"),
    "risk of counts": Problem("risk", (5, 50), 'prior: {p: "beta(2, 3)"}\nlikelihood: {y: "binomial(n, p)"}'),
    "sweep": Problem("mmse --sweep y=0:5:N", (20, 200), LOCATION % "laplace(m, 1)" + "\nobservation: {y: 1}"),
}
