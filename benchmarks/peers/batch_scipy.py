"""MAP and posterior mean of many one-unknown problems. Usage: batch_scipy.py batch.csv [COUNT]"""

import json
import sys

import numpy as np
from scipy import integrate, optimize, stats


def solve(shape, rate, df, scale, *y):
    def log_post(x):
        return stats.gamma.logpdf(x, shape, scale=1 / rate) + stats.t.logpdf(y, df, x, scale).sum()

    fit = optimize.minimize_scalar(lambda x: -log_post(x), bounds=(0, max(y) + 10), method="bounded")
    mass = integrate.quad(lambda x: np.exp(log_post(x) + fit.fun), 0, np.inf)[0]
    moment = integrate.quad(lambda x: x * np.exp(log_post(x) + fit.fun), 0, np.inf)[0]
    return fit.x, moment / mass


rows = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
count = int(sys.argv[2]) if len(sys.argv) > 2 else len(rows)
modes, means = zip(*(solve(*row) for row in rows[:count]), strict=True)
print(json.dumps({"map": modes, "mean": means}))
