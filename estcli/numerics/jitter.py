"""A few fixed random numbers, for code that needs no more: importing `numpy.random` is a tenth of start-up."""

from __future__ import annotations

import math
import random

import numpy as np


def fixed_uniforms(*shape: int) -> np.ndarray:
    """In [0, 1), and the same at every call."""
    return np.frombuffer(random.Random(0).randbytes(4 * math.prod(shape)), "<u4").reshape(shape) / 2**32
