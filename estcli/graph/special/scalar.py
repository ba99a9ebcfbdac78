"""Functions that the standard library has for one number, and SciPy for arrays."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.graph.expr import Array

FEW = 200  # entries, whose loop costs less than looking for repeats
SMALL = 8192  # up to this many entries, a loop costs far less than importing scipy.special


def over_arrays(of_number: Callable[[float], float], scipy_name: str) -> Callable[[Array], Array]:
    def or_infinite(x: float) -> float:
        try:
            return of_number(x)
        except (ValueError, OverflowError):  # as `math` reports a pole or an overflow
            return np.inf

    def value(x: Array) -> Array:
        x = np.asarray(x, dtype=float)
        if x.size > FEW:  # in a batch, a problem's parameter is repeated for each of its points
            (starts,) = np.nonzero(np.diff(x.ravel(), prepend=np.nan) != 0)
            if 4 * len(starts) < x.size:
                return value(x.ravel()[starts]).repeat(np.diff(starts, append=x.size)).reshape(x.shape)
        if x.size > SMALL:
            if x.flat[0] % 1 == 0 and 0 <= x.min() <= x.max() < SMALL and ((whole := x.astype(int)) == x).all():
                return value(np.arange(whole.max() + 1))[whole]  # many counts have few distinct values
            import scipy.special

            return getattr(scipy.special, scipy_name)(x)
        numbers = x.ravel().tolist()
        try:
            return np.fromiter(map(of_number, numbers), float, x.size).reshape(x.shape)[()]
        except (ValueError, OverflowError):
            return np.fromiter(map(or_infinite, numbers), float, x.size).reshape(x.shape)[()]

    return value
