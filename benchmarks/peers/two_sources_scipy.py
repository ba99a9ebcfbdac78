"""Two directions by deterministic maximum likelihood: a grid of pairs, refined by the simplex method."""

import json
import sys

import numpy as np
from scipy import optimize

y = np.load(sys.argv[1])
covariance = y.T @ y.conj() / len(y)


def noise(degrees):
    steering = np.exp(1j * np.pi * np.outer(np.arange(y.shape[1]), np.sin(np.deg2rad(degrees))))
    explained = np.trace(steering @ np.linalg.pinv(steering) @ covariance)
    return (np.trace(covariance) - explained).real / y.shape[1]


grid = np.arange(-89, 90, 2)
start = min(((a, b) for a in grid for b in grid if a < b), key=noise)
fit = optimize.minimize(noise, start, method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-14})
print(json.dumps({"theta": sorted(fit.x), "noise": fit.fun}))
