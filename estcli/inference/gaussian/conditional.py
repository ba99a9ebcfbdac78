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
    """At each point the unknowns are mean + root @ z for standard normal z, plus noise of their own in group effects.

    Those come first, and fall into independent blocks. A block's own noise is z' @ block_roots[point, block].
    """

    layout: Layout
    values: Mapping[str, np.ndarray]  # of the other unknowns
    mean: np.ndarray
    root: np.ndarray
    blocks: np.ndarray  # [block, place]: the entries of each, padded with -1
    block_roots: np.ndarray
    rounding: np.ndarray  # a bound on the rounding error of the mean, in sd

    @property
    def _grouped(self) -> int:
        return self.layout.size - self.root.shape[2]

    def _by_entry(self, x: np.ndarray) -> np.ndarray:
        """[point, block, place] as [point, group effect]."""
        return x.reshape(len(x), -1).take(np.argsort(self.blocks, None)[self.blocks.size - self._grouped :], 1)

    def at(self, z: np.ndarray, rows: int | slice = slice(None)) -> np.ndarray:
        """The unknowns at these points and standard normal values, whose batch axes broadcast."""
        found = self.mean[rows] + (self.root[rows] @ z[..., self._grouped :, None])[..., 0]
        noise = np.einsum("...bji,...bj->...bi", self.block_roots[rows], z.take(self.blocks, -1))
        found[:, : self._grouped] += self._by_entry(noise)
        return found

    def places(self, some: Layout) -> np.ndarray:
        return np.concatenate([np.arange(self.layout.size)[self.layout.slices[name]] for name in some.slices])

    def variances(self, affine: Expr) -> np.ndarray:
        """(points, entries)."""
        if affine.name:
            entries, roots = self.layout.slices[affine.name], self.block_roots
            shared = np.einsum("nij,nij->ni", self.root[:, entries], self.root[:, entries])
            is_grouped = entries.start < self._grouped
            return shared + (self._by_entry(np.einsum("nbji,nbji->nbi", roots, roots))[:, entries] if is_grouped else 0)
        used = Layout([x for x in self.layout.symbols if x.name in affine.names])
        places, count = self.places(used), len(self.mean)
        among_used = np.full(self.layout.size + 1, -1)
        among_used[places] = np.arange(used.size)
        members = among_used[self.blocks]
        (touched,) = np.nonzero((members >= 0).any(1))
        jacobian, found, width = Jacobian(flatten(affine), used), [], max(used.size, members[touched].size)
        for rows in np.array_split(np.arange(count), min(count, 1 + count * affine.size * width // MOST_SLOPES)):
            slopes = jacobian({name: value[rows] for name, value in self.values.items()}, len(rows))
            shared = slopes.mT @ self.root[rows[:, None], places]
            roots = self.block_roots[rows[:, None], touched] * (members[touched, None] >= 0)
            own = np.einsum("nbji,nbiq->nbjq", roots, slopes.take(members[touched], 1))
            found.append(np.square(shared).sum(2) + np.einsum("nbjq,nbjq->nq", own, own))
        return np.concatenate(found)

    def mean_covariance(self, weights: np.ndarray) -> np.ndarray:
        roots = (self.root * np.sqrt(weights)[:, None, None]).swapaxes(0, 1).reshape(self.layout.size, -1)
        own = np.zeros((self.layout.size + 1, self.layout.size + 1))
        own[self.blocks[:, :, None], self.blocks[:, None]] = np.einsum(
            "n,nbji,nbjk->bik", weights, self.block_roots, self.block_roots, optimize=True
        )
        return roots @ roots.T + own[:-1, :-1]
