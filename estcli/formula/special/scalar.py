"""Functions that the standard library has for one number, and SciPy for arrays."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from estcli.formula.expr import Array

SMALL = 8192  # up to this many entries, a loop costs far less than importing scipy.special


def over_arrays(of_number: Callable[[float], float], scipy_name: str) -> Callable[[Array], Array]:
    def value(x: Array) -> Array:
        x = np.asarray(x, dtype=float)
        if x.size > SMALL:
            if x.flat[0] % 1 == 0 and 0 <= x.min() <= x.max() < SMALL and ((whole := x.astype(int)) == x).all():
                return value(np.arange(whole.max() + 1))[whole]  # many counts have few distinct values
            import scipy.special

            return getattr(scipy.special, scipy_name)(x)
        return np.fromiter(map(of_number, x.ravel().tolist()), float, x.size).reshape(x.shape)[()]

    return value
