"""A complex tone's frequency: the peak of a padded FFT, refined on the exact periodogram."""

import json
import sys

import numpy as np
from scipy import optimize

y = np.load(sys.argv[1])
n = np.arange(len(y))
size = 4 * len(y)
coarse = np.fft.fftfreq(size)[np.abs(np.fft.fft(y, size)).argmax()]


def amplitude(bins):
    return np.mean(y * np.exp(-2j * np.pi * (coarse + bins / size) * n))


best = optimize.minimize_scalar(lambda bins: -abs(amplitude(bins)), bounds=(-1, 1), method="bounded").x
a = amplitude(best)
noise = np.mean(np.abs(y) ** 2) - abs(a) ** 2
se = np.sqrt(noise / (2 * abs(a) ** 2 * n.size * n.var())) / (2 * np.pi)
print(json.dumps({"f": coarse + best / size, "se": se, "noise": noise}))
