"""Posterior means, P(B > A) and each choice's expected loss, by the finite sum. Usage: ab_test_scipy.py ab-test.csv"""

import json
import sys

import numpy as np
from scipy.special import betaln

visits, sales = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1, unpack=True)
(a1, b1), (a0, b0) = sales + 1, visits - sales + 1


def b_wins(a1, b1):
    i = np.arange(b1)
    return np.exp(betaln(a1 + i, a0 + b0) - np.log(b0 + i) - betaln(1 + i, b0) - betaln(a1, a0)).sum()


a, b = a1 / (a1 + a0), b1 / (b1 + b0)
loss_a = b * b_wins(a1, b1 + 1) - a * b_wins(a1 + 1, b1)
print(json.dumps({"mean": [a, b, b_wins(a1, b1), loss_a, loss_a + a - b]}))
