"""Whether a function of one unknown is monotone, judged on a grid that covers every scale of its range."""

from __future__ import annotations

import numpy as np

DISTANCES = np.geomspace(1e-8, 1e8, 129)  # in widths of the interval
ROUNDING = 1e-9  # relative: a reversal that is no evidence


def spread_over(low: np.ndarray | float, high: np.ndarray | float, near: np.ndarray) -> np.ndarray:
    """Rising points strictly inside the range: evenly among those that are `near`, and at every distance from them."""
    near = np.append(near[np.isfinite(near)], [] if np.isfinite(near).any() else [0.0])
    distances = (np.ptp(near) or abs(near[0]) or 1.0) * DISTANCES
    around = [centre + side * distances for centre in (low, high, near.mean()) for side in (-1, 1)]
    grid = np.concatenate([*around, np.linspace(near.min(), near.max(), 65), np.linspace(low, high, 65)])
    return np.unique(grid[(low < grid) & (grid < high)])


def is_monotone(values: np.ndarray, noise: np.ndarray | float = 0.0) -> bool:
    """Whether each entry of [point, ...] never falls, or never rises, by more than its rounding."""
    steps = np.nan_to_num(np.diff(values, axis=0))  # from one infinity to the same
    slack = ROUNDING * np.minimum(np.abs(values[1:]), np.abs(values[:-1])) + noise
    return bool(((steps >= -slack).all(0) | (steps <= slack).all(0)).all())
