"""What a sampler needs to know of a density that it can't draw from directly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Axis(Protocol):
    """The values of one discrete entry, numbered by the integers from `first` to `last`."""

    @property
    def first(self) -> float: ...

    @property
    def last(self) -> float: ...

    def value(self, index: np.ndarray) -> np.ndarray: ...

    def index(self, value: np.ndarray) -> np.ndarray: ...


class Density(NamedTuple):
    """An unnormalised log density of free coordinates u [draw, size] and discrete entries [draw, axis].

    It is -inf, never NaN, where there is no mass. `slope` gives the log density and its `gradient` in u.
    """

    size: int
    axes: Sequence[Axis]
    log_density: Callable[[np.ndarray, np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    gradient: Callable[[np.ndarray, np.ndarray], np.ndarray]
    work: float  # of one evaluation, in elementwise operations
    width: int  # the numbers that the caller keeps for each draw


class Modes(NamedTuple):
    """Laplace's approximation at each mode: u is about centre + root @ z for a standard normal z."""

    discrete: np.ndarray  # [mode, axis]
    centre: np.ndarray  # [mode, size]
    root: np.ndarray  # [mode, size, size]
    log_mass: np.ndarray
    is_listed: bool  # whether every discrete value with any mass is among them
