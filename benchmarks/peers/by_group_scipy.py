"""A Weibull ML fit for each lot. Usage: by_group_scipy.py by-group.csv"""

import json
import sys

import numpy as np
from scipy import stats

lot, hours = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T
fits = [stats.weibull_min.fit(hours[lot == each], floc=0) for each in np.unique(lot)]
print(json.dumps({"estimate": [[shape, scale] for shape, _, scale in fits]}))
