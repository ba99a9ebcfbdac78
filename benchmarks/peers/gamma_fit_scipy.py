"""Gamma ML fit with standard errors. Usage: gamma_fit_scipy.py gamma-fit.csv"""

import json
import sys

import numpy as np
from scipy import special, stats

y = np.loadtxt(sys.argv[1], skiprows=1)
shape, _, scale = stats.gamma.fit(y, floc=0)
info = y.size * np.array([[special.polygamma(1, shape), -scale], [-scale, shape * scale**2]])
se = np.sqrt(np.diag(np.linalg.inv(info)))
print(json.dumps({"estimate": [shape, 1 / scale], "se": se.tolist()}))
