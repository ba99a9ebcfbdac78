"""The bit error rate of 64-QAM from its formula, a sum of five normal tails (Cho and Yoon, 2002)."""

import json

import numpy as np
from scipy.special import erfc

distance = np.sqrt(10 ** (np.arange(21) / 10) / 7)
rates = erfc(np.outer(distance, [1, 3, 5, 9, 13])) @ [7, 6, -1, 1, -1] / 24
print(json.dumps({"bit_error_rate": rates.tolist()}))
