"""As batch_scipy.py, with the log density written out by hand. Usage: batch_by_hand.py batch.csv"""

import json
import sys
from math import exp, inf, log, log1p

import numpy as np
from scipy import integrate, optimize


def solve(shape, rate, df, scale, *y):
    def log_post(x):
        return (shape - 1) * log(x) - rate * x - (df + 1) / 2 * sum(log1p(((v - x) / scale) ** 2 / df) for v in y)

    fit = optimize.minimize_scalar(lambda x: -log_post(x), bounds=(0, max(y) + 10), method="bounded")
    top = float(fit.fun)
    mass = integrate.quad(lambda x: exp(log_post(x) + top), 0, inf)[0]
    moment = integrate.quad(lambda x: x * exp(log_post(x) + top), 0, inf)[0]
    return fit.x, moment / mass


modes, means = zip(*(solve(*row) for row in np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).tolist()), strict=True)
print(json.dumps({"map": modes, "mean": means}))
