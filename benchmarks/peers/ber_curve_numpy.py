"""The bit error rate of 64-QAM by simulation: at each Eb/N0, until 400 bits are wrong or 10^7 symbols are sent."""

import json

import numpy as np

rng = np.random.default_rng(0)
gray = np.arange(8) ^ (np.arange(8) >> 1)
flips = np.bitwise_count(gray[:, None] ^ gray)
rates = []
for db in range(21):
    sd = np.sqrt(42 / 12 / 10 ** (db / 10))  # of each part, for levels at -7, -5, ..., 7
    wrong = symbols = 0
    while wrong < 400 and symbols < 10**7:
        sent = rng.integers(8, size=(100_000, 2))
        received = 2 * sent - 7 + sd * rng.standard_normal(sent.shape)
        said = np.clip(np.rint((received + 7) / 2), 0, 7).astype(int)
        wrong += int(flips[sent, said].sum())
        symbols += len(sent)
    rates.append(wrong / (6 * symbols) if wrong >= 400 else None)
print(json.dumps({"bit_error_rate": rates}))
