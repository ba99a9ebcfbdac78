"""Exercises of first courses. Each expected formula is the book's, and is compared by value in plain Python."""

import math

import numpy as np
import pytest
from scipy import special, stats

FROM_NUMPY = "exp log sqrt abs sign floor sum prod mean median tanh pi inf"
NAMES = {name: getattr(np, name) for name in FROM_NUMPY.split()}
NAMES |= {"Phi": stats.norm.cdf, "Q": stats.norm.sf, "Q_inv": stats.norm.isf, "sigmoid": special.expit, "len": len}
NAMES |= {"lgamma": special.gammaln, "factorial": special.factorial, "choose": math.comb}
NAMES |= {"max": lambda *xs: max(map(np.max, xs)), "min": lambda *xs: min(map(np.min, xs))}


def value(text, point):
    values = {name: x if isinstance(x, str) else np.array(x)[()] for name, x in point.items()}
    return eval(text.replace("^", "**"), {"__builtins__": {}}, NAMES | values)


def at(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


DRAWS = [[0.2, 0.7, 0.4, 0.1, 0.65], [0.9, 0.3, 0.5, 0.85, 0.05]]
EXERCISES = {
    "late by a uniform time, several times": (
        "prior: {x: 'uniform(0, 1)'}\nlikelihood: {y: {dist: 'uniform(0, x)', size: 5}}",
        at(y=DRAWS),
        {"map.x": "max(y)", "mmse.x": "4/3*(max(y)^-3 - 1)/(max(y)^-4 - 1)", "mse.ml.x": "1/63"},
    ),
    "an exponential rate": (
        "let: {a: 2}\nsymbols: [a]\nprior: {x: exponential(rate=a)}\nlikelihood: {y: exponential(rate=x)}",
        at(x=[0.3, 2.0], y=[0.5, 4.0], a=[2.1, 1.9]),
        {"posterior": "(a + y)^2*x*exp(-(a + y)*x)", "evidence": "a/(a + y)^2", "mmse.x": "2/(a + y)"},
    ),
    "Laplace's rule of succession": (
        "let: {n: 10}\nsymbols: [n]\nprior: {x: 'uniform(0, 1)'}\nlikelihood: {y: 'binomial(n, x)'}",
        at(y=[0, 4, 12], n=[10, 9, 12]),
        {"evidence": "1/(n + 1)", "ml.x": "y/n", "mmse.x": "(y + 1)/(n + 2)", "mse.mmse.x": "1/(6*(n + 2))"},
    ),
    "x + y on the square": (
        "joint: {unknown: {x: [0, 1]}, observed: {y: [0, 1]}, pdf: x + y}",
        at(y=[0.1, 0.49, 0.51]),
        {"ml.x": "1 if y < 1/2 else 0", "lmmse.x": "7/12 - (y - 7/12)/11", "mse.mmse.x": "1/12 - log(3)/144"},
    ),
    "a triangle written as a condition": (
        "joint: {unknown: {x: [0, 1]}, observed: {y: [0, 1]}, pdf: 8*x*y*(y < x)}",
        at(x=[0.5, 0.95], y=[0.2, 0.9]),
        {"posterior": "2*x/(1 - y^2)", "mmse.x": "2/3*(1 - y^3)/(1 - y^2)", "ml.x": "y"},
    ),
    "a quarter of a disc": (
        "joint: {unknown: {x: [0, 1]}, observed: {y: [0, sqrt(1 - x^2)]}, pdf: 4/pi}",
        at(y=[0.2, 0.9]),
        {"evidence": "4*sqrt(1 - y^2)/pi", "mmse.x": "sqrt(1 - y^2)/2", "mse.mmse.x": "1/16"},
    ),
    "a normal mean and variance": (
        "prior: {m: flat, v: 'flat(0, inf)'}\nlikelihood: {y: {dist: 'normal(m, var=v)', size: 6}}",
        at(y=[[1.0, 3.0, -2.0, 0.5, 4.0, 1.0]]),
        {"ml.m": "mean(y)", "ml.v": "mean(y^2) - mean(y)^2"},
    ),
    "the centre of Laplace draws": (
        "prior: {m: flat}\nlikelihood: {y: {dist: 'laplace(m, 1)', size: 5}}",
        at(y=DRAWS),
        {"ml.m": "median(y)"},
    ),
    "the amplitude of a known signal": (
        "let: {h: [1, -2, 0.5], s: 2}\nsymbols: [h, s]\nprior: {A: 'normal(0, sd=1)'}\n"
        "likelihood: {y: 'A*h + normal(0, sd=s)'}",
        at(y=[[1.0, 3.0, -2.0]], h=[[1.1, -2.0, 0.4]], s=[2.1]),
        {"ml.A": "sum(h*y)/sum(h^2)", "mmse.A": "sum(h*y)/(s^2 + sum(h^2))", "mse.ml.A": "s^2/sum(h^2)"},
    ),
    "a thinned Poisson count": (
        "let: {r: 6, p: 0.4}\nsymbols: [r, p]\nprior: {x: poisson(r)}\nlikelihood: {y: 'binomial(x, p)'}",
        at(y=[0, 3], r=[6, 6.2], p=[0.4, 0.41]),
        {"evidence": "(r*p)^y*exp(-r*p)/factorial(y)", "mmse.x": "y + r*(1 - p)", "ml.x": "floor(y/p)"},
    ),
    "one of two dice": (
        "prior: {x: 'discrete_uniform(1, 6)'}\nlikelihood: {y: 'x + discrete_uniform(1, 6)'}",
        at(y=[2, 7, 11]),
        {"evidence": "(6 - abs(y - 7))/36", "mmse.x": "y/2", "mse.mmse.x": "35/24"},
    ),
    "heads among a geometric number of tosses": (
        "prior: {x: geometric(0.5)}\nlikelihood: {y: 'binomial(x, 0.5)'}",
        at(y=[0, 1, 4]),
        {"evidence": "1/3 if y == 0 else 4/3^(y + 1)", "mmse.x": "4/3 if y == 0 else (4*y + 1)/3"},
    ),
    "classes under a Dirichlet prior": (
        "prior: {p: 'dirichlet([2, 3, 2])'}\nlikelihood: {y: 'multinomial(5, p)'}",
        at(y=[[1, 1, 3]]),
        {"mmse.p.2": "(2 + y[2])/12", "map.p.0": "(1 + y[0])/9"},
    ),
    "labels": (
        "prior: {kind: {pmf: {spam: 0.4, ham: 0.6}}}\nlikelihood: {word: {by: kind, cases: {"
        "spam: {pmf: {free: 0.7, hello: 0.3}}, ham: {pmf: {free: 0.1, hello: 0.9}}}}}",
        at(word=["free", "hello"], kind=["spam", "spam"]),
        {"posterior": "28/34 if word == 'free' else 12/66", "map.kind": "'spam' if word == 'free' else 'ham'"},
    ),
    "a level top across a kink": (
        "joint: {unknown: {x: [-1, 1]}, observed: {y: [abs(x) - 1, 1 - abs(x)]}, pdf: 1/2}",
        at(y=[-0.6, 0.3]),
        {"evidence": "1 - abs(y)", "map.x": "0", "mse.map.x": "1/6"},
    ),
    "a soft threshold": (
        "prior: {x: 'laplace(0, 2)'}\nlikelihood: {y: 'normal(x, sd=1)'}",
        at(y=[-3, -0.49, 0.51]),
        {"map.x": "sign(y)*max(0, abs(y) - 1/2)", "lmmse.x": "8*y/9"},
    ),
    "moments alone": (
        "let: {r: 0.5}\nsymbols: [r]\n"
        "moments: {unknown: [x], observed: [y], mean: {x: 1, y: 2}, cov: [[4, 2*r], [2*r, 1]]}",
        at(y=[0.0, 5.0], r=[0.5, 0.45]),
        {"lmmse.x": "1 + 2*r*(y - 2)", "mse.lmmse.x": "4*(1 - r^2)"},
    ),
    "a Neyman-Pearson test of a mean": (
        "let: {s: 2, alpha: 0.05}\nsymbols: [s, alpha]\nlikelihood: {y: {dist: 'normal(m, sd=s)', size: 4}}\n"
        "hypotheses: {h0: {given: {m: 0}}, h1: {given: {m: 1}}}\ntest: {alpha: alpha}",
        at(y=[[1.64] * 4, [1.65] * 4], s=[2, 2], alpha=[0.05, 0.05]),
        {"log_ratio": "(sum(y) - 2)/s^2", "rule": "mean(y) > s*Q_inv(alpha)/2"},
    ),
    "a threshold with no closed form": (
        "likelihood: {y: {dist: 'normal(0, sd=s)', size: 2}}\n"
        "hypotheses: {h0: {given: {s: 1}}, h1: {given: {s: 2}}}\ntest: {alpha: 0.01}",
        at(y=[[3.0348, 0.0], [3.0349, 0.0]]),
        {"rule": "sum(y^2) > 2*log(100)"},
    ),
    "supports that differ": (
        "hypotheses:\n  h0: {likelihood: {y: 'uniform(0, 2)'}}\n  h1: {likelihood: {y: {pdf: 2*y, support: [0, 1]}}}",
        at(y=[0.24, 0.26, 0.99, 1.01]),
        {"log_ratio": "log(4*y) if y < 1 else -inf", "rule": "1/4 < y < 1"},
    ),
}


@pytest.mark.parametrize("name", EXERCISES)
def test_a_formula_equals_the_books(run, name):
    spec, points, expected = EXERCISES[name]
    result = run("derive", spec)
    for place, book in expected.items():
        found = result if place.startswith("mse.") else result["formulas"]
        for key in place.split("."):
            found = found[int(key) if key.isdigit() else key]
            assert found is not None, result["missing"]
        for point in points:
            ours, theirs = value(found, point), value(book, point)
            assert ours == theirs or ours == pytest.approx(theirs, rel=1e-9), (place, found, point)


def test_many_counts_keep_a_posterior_that_does_not_overflow(run):
    counts = [3, 5, 8, 4] * 100
    spec = f"prior: {{r: 'gamma(2, rate=1)'}}\nlikelihood: {{y: poisson(r)}}\nobservation: {{y: {counts}}}"
    posterior = run("derive", spec)["formulas"]["posterior"]
    assert value(posterior, {"r": 5.1, "y": counts}) == pytest.approx(stats.gamma(2002, scale=1 / 401).pdf(5.1))
