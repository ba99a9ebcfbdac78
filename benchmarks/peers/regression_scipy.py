"""Posterior mean of (a, b, s) in a Student-t regression. Usage: regression_scipy.py regression.csv

Finds the mode, then integrates on a Gauss-Hermite grid scaled to the peak.
"""

import json
import sys

import numpy as np
from scipy import optimize, stats

x, y = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1, unpack=True)


def log_post(p):
    a, b, s = p[..., 0], p[..., 1], np.exp(p[..., 2])
    like = stats.t.logpdf(y, 4, a[..., None] + b[..., None] * x, s[..., None]).sum(-1)
    prior = stats.norm.logpdf(a, 0, 10) + stats.norm.logpdf(b, 0, 10) + stats.halfnorm.logpdf(s, 0, 5)
    return like + prior + p[..., 2]


fit = optimize.minimize(lambda p: -log_post(p), np.zeros(3))
steps = 1e-3 * np.eye(3)


def cost(offset):
    return -log_post(fit.x + offset)


hessian = [[(cost(i + j) - cost(i - j) - cost(j - i) + cost(-i - j)) / 4e-6 for i in steps] for j in steps]
nodes, weights = np.polynomial.hermite_e.hermegauss(15)
index = np.indices((15,) * 3).reshape(3, -1).T
z = nodes[index]
p = fit.x + z @ np.linalg.cholesky(np.linalg.inv(hessian)).T
w = weights[index].prod(1) * np.exp(log_post(p) + fit.fun + (z**2).sum(1) / 2)
p[:, 2] = np.exp(p[:, 2])
print(json.dumps({"mean": (w @ p / w.sum()).tolist()}))
