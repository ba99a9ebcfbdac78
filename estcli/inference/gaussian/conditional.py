"""The normal law of the linear unknowns, at each of many values of the others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import flatten
from estcli.graph.expr import Expr
from estcli.inference.gaussian.recognize import Jacobian
from estcli.inference.transforms import Layout

MOST_SLOPES = 4_000_000  # of a quantity, held at once


class Conditional(NamedTuple):
    """At each point the block is mean + root @ z for standard normal z, plus effect_sd * z' in its group effects."""

    layout: Layout
    values: Mapping[str, np.ndarray]  # of the other unknowns
    mean: np.ndarray
    root: np.ndarray
    effect_sd: np.ndarray
    rounding: np.ndarray  # a bound on the rounding error of the mean, in sd

    def at(self, z: np.ndarray, rows: int | slice = slice(None)) -> np.ndarray:
        """The block at these points and standard normal values, whose batch axes broadcast."""
        grouped = self.effect_sd.shape[1]
        found = self.mean[rows] + (self.root[rows] @ z[..., grouped:, None])[..., 0]
        found[:, :grouped] += self.effect_sd[rows] * z[..., :grouped]
        return found

    def places(self, some: Layout) -> np.ndarray:
        return np.concatenate([np.arange(self.layout.size)[self.layout.slices[name]] for name in some.slices])

    def variances(self, affine: Expr) -> np.ndarray:
        """(points, entries)."""
        used = Layout([x for x in self.layout.symbols if x.name in affine.names])
        places, count = self.places(used), len(self.mean)
        separate = np.pad(np.square(self.effect_sd), [(0, 0), (0, self.root.shape[2])])[:, places]
        if affine.name:
            root = self.root[:, self.layout.slices[affine.name]]
            return np.einsum("nij,nij->ni", root, root) + separate
        jacobian, found = Jacobian(flatten(affine), used), []
        for rows in np.array_split(np.arange(count), min(count, 1 + count * affine.size * used.size // MOST_SLOPES)):
            slopes = jacobian({name: value[rows] for name, value in self.values.items()}, len(rows))
            loadings = slopes.mT @ self.root[rows[:, None], places]
            found.append(np.square(loadings).sum(2) + np.einsum("ni,nij,nij->nj", separate[rows], slopes, slopes))
        return np.concatenate(found)

    def mean_covariance(self, weights: np.ndarray) -> np.ndarray:
        roots = np.concatenate(self.root * np.sqrt(weights)[:, None, None], axis=1)
        return roots @ roots.T + np.diag(np.pad(weights @ np.square(self.effect_sd), (0, self.root.shape[2])))
