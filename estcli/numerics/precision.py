"""The precision of doubles."""

import sys

EPSILON = sys.float_info.epsilon  # the gap between 1 and the next double
