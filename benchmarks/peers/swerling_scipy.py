"""Detection probability of a Swerling 1 target, by Swerling's formula. Usage: swerling_scipy.py swerling.csv"""

import json
import sys

import numpy as np
from scipy import special

pulses, snr_db = 10, np.linspace(-10, 30, 41)
total = pulses * 10 ** ((snr_db - np.loadtxt(sys.argv[1], skiprows=1)) / 10)
threshold, ratio = special.gammainccinv(pulses, 1e-6), 1 + 1 / total
echo = ratio ** (pulses - 1) * special.gammainc(pulses - 1, threshold / ratio) * np.exp(-threshold / (1 + total))
print(json.dumps({"snr_db": snr_db.tolist(), "power": (special.gammaincc(pulses - 1, threshold) + echo).tolist()}))
