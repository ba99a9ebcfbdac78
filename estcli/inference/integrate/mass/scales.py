"""Rough places and sizes of the quantities, and which of their moments exist."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from estcli.graph.arrays import concatenate
from estcli.graph.expr import Expr, constant
from estcli.inference.integrate.points import Points

GREATEST_SQUARE = 1e270  # in units of the scale: a rule stops here, short of where a variance would overflow


class Scales:
    """Made from a first set of points. It serves the unknowns and the listed quantities.

    `orders` says how many of the mean and the variance exist, for each entry of a quantity.
    """

    def __init__(self, points: Points, quantities: Sequence[Expr], orders: Callable[[Expr], np.ndarray]) -> None:
        symbols = [x.symbol for x in points.integrand.target.unknowns]
        self.unknowns = concatenate(symbols) if symbols else constant(np.empty(0))
        groups = [self.unknowns, *(quantity for quantity in quantities if quantity.names and quantity not in symbols)]
        self.joined = concatenate(groups)
        self.orders = np.concatenate(list(map(orders, groups)))
        self.listed = listed = [*symbols, *groups[1:]]
        ends = np.cumsum([quantity.size for quantity in listed])
        self.places = {x: slice(end - x.size, end) for x, end in zip(listed, ends, strict=True)}
        self.places[self.unknowns] = slice(self.unknowns.size)

        probes = points.probes(self.joined)
        self.centre = np.nan_to_num(probes[:, points.weights.argmax()].mean(0))
        # The mean of a square root is finite for all but the very heaviest tails.
        roots = np.nan_to_num(np.sqrt(np.abs(probes - self.centre)), posinf=0).mean(0)
        self.scale = 1.5 * np.square(points.weights @ roots)
        sd = np.sqrt(points.weights @ np.nan_to_num(np.square(probes - self.centre), posinf=0).mean(0))
        self.scale = np.where(self.orders == 2, np.fmax(self.scale, sd), self.scale)
        self.scale[self.scale == 0] = np.inf

    @property
    def lacks_a_mean(self) -> bool:
        return not self.orders[: self.unknowns.size].all()

    def log_size(self, points: Points) -> np.ndarray:
        """The log of how much more than its mass a point adds to the moments that exist. It is smooth."""
        offsets = np.abs(points.probes(self.joined) - self.centre) / self.scale
        sizes = np.square(offsets).mean(0) + 1
        sizes[:, self.orders == 1] = np.hypot.reduce(offsets[..., self.orders == 1], initial=1)
        logs = np.log(np.nan_to_num(sizes, nan=1, posinf=1e300) @ (self.orders > 0) + 1) - np.log1p(len(self.orders))
        return np.where((sizes[:, self.orders == 2] > GREATEST_SQUARE).any(1), -np.inf, logs)

    def existing(self, quantity: Expr, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, or NaN; the sd, or inf; and a finite scale by which to judge their errors."""
        orders, scale = self.orders[self.places[quantity]], self.scale[self.places[quantity]]
        return np.where(orders > 0, mean, np.nan), np.where(orders > 1, sd, np.inf), np.where(orders > 1, sd, scale)
