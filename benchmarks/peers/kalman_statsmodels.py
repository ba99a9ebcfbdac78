"""Smoothed position and velocity, with their sd; prints every 41st step. Usage: kalman_statsmodels.py kalman.csv"""

import json
import sys

import numpy as np
from statsmodels.tsa.statespace import kalman_smoother as ks

model = ks.KalmanSmoother(1, 2, smoother_output=ks.SMOOTHER_STATE | ks.SMOOTHER_STATE_COV)
model.bind(np.loadtxt(sys.argv[1], skiprows=1))
model["design"], model["obs_cov"] = [[1, 0]], [[4]]
model["transition"], model["selection"] = [[1, 1], [0, 1]], np.eye(2)
model["state_cov"] = 0.01 * np.array([[1 / 3, 1 / 2], [1 / 2, 1]])
model.initialize_known(np.zeros(2), 100 * np.eye(2))
fit = model.smooth()
mean, sd = fit.smoothed_state.T, np.sqrt(fit.smoothed_state_cov.diagonal())
print(json.dumps({"mean": mean[::41].tolist(), "sd": sd[::41].tolist()}))
