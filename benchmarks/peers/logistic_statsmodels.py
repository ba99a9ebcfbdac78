"""Logistic regression ML with standard errors. Usage: logistic_statsmodels.py logistic.csv"""

import json
import sys

import pandas as pd
import statsmodels.api as sm

data = pd.read_csv(sys.argv[1])
fit = sm.Logit(data["y"], sm.add_constant(data.drop(columns="y"))).fit(disp=False)
print(json.dumps({"estimate": fit.params.tolist(), "se": fit.bse.tolist()}))
