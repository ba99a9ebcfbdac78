"""The precision of doubles."""

import sys

EPSILON = sys.float_info.epsilon  # the gap between 1 and the next double
SLACK = 16 * EPSILON  # the relative error that a short formula may have: some thirty roundings of half a gap each
TINY, HUGE = 1e-300, 1e300  # stand for 0 and inf where those would give NaN, with room left to scale or add them
