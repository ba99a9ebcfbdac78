"""The likeliest path of a hidden chain. Usage: viterbi_hmmlearn.py viterbi.csv viterbi-moves.txt"""

import json
import sys

import numpy as np
from hmmlearn.hmm import GaussianHMM

model = GaussianHMM(8, covariance_type="diag")
model.startprob_, model.transmat_ = np.full(8, 1 / 8), np.loadtxt(sys.argv[2])
model.means_, model.covars_ = np.arange(8.0)[:, None], np.full((8, 1), 0.7**2)
print(json.dumps({"path": model.predict(np.loadtxt(sys.argv[1], skiprows=1, ndmin=2)).tolist()}))
