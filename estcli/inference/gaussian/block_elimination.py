"""Henderson's mixed-model equations, (H + G^-1) e = b, solved by sparse block elimination as a formula.

H is the data's information on the effects e, and G their prior covariance. The lists of effects go in turn, the longest
first. Each falls into blocks that nothing links, and a block with information A and links B to its neighbours passes
them the Schur complement -B' C B, where C = G (I + A G)^-1. Nested effects stay in small blocks. Crossed ones leave one
dense block, the size of the shorter list.

G is never inverted or factored, so the result is smooth where a variance is 0 or a correlation is 1. A flat effect has
C = A^-1. Arrays are [row, column, block]. The equations are those of Henderson and others (1959).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from estcli.graph.arrays import add_by_group, concatenate, flatten, rearrange, sum_to
from estcli.graph.expr import Expr, constant, reshape
from estcli.graph.matrices import matmul, transpose
from estcli.graph.stepwise import identity, inverse, log_det, lower_root, solved, times, transposed
from estcli.inference.gaussian.law import MOST_CORRELATED
from estcli.inference.gaussian.sparse_design import MOST_DENSE, SPARSE, Symmetric, TooDense, entries_at, merged
from estcli.numerics.grouped import components, repeats

SIZE_RATIO = 1.5  # of the blocks that are padded to one size, and so go in one batch


class Prior(NamedTuple):
    """Of a list of effects with mean 0, whose rows are independent."""

    effects: np.ndarray  # [row, entry], rising
    cov: Expr | None  # one variance, a variance for each row, or the matrix of any row. None for flat


class BlockElimination:
    """`log_det` is that of I + H G, or with flat effects the limit of that less the log of their variances."""

    def __init__(self, information: Symmetric, priors: Sequence[Prior], size: int) -> None:
        """`size` counts the 0 that ends a list of effects. Raises TooDense."""
        self._size, self.batches = size, list[_Batch]()
        for prior in sorted(priors, key=lambda prior: -prior.effects.size):
            is_own = np.zeros(size, bool)
            is_own[prior.effects] = True
            batches = list(_batches(information, prior, is_own))
            first, second, values = information
            is_kept = ~(is_own[first] | is_own[second])
            left = [Symmetric(first[is_kept], second[is_kept], entries_at(values, is_kept))]
            left += [batch.complement() for batch in batches if batch.neighbours.size]
            information = merged(left) if len(left) > 1 else left[0]
            self.batches += batches
        self.log_det = sum((dot(log_det(batch.pivot)) for batch in self.batches), constant(0))

    def solve(self, score: Expr) -> tuple[Expr, Expr]:
        """The effects e, and their penalty e' G^-1 e."""
        scores = []
        for batch in self.batches:
            scores.append(entries_at(score, batch.effects[:, None]))
            if batch.neighbours.size:
                passed = times(transposed(batch.links), batch.solve(scores[-1])[0])
                score -= self._placed(sum_to(passed, batch.neighbours[:, None].shape), batch.neighbours)
        effects, penalty = constant(np.zeros(self._size)), constant(0)
        for batch, own in zip(self.batches[::-1], scores[::-1], strict=True):
            known = times(batch.links, entries_at(effects, batch.neighbours[:, None])) if batch.neighbours.size else 0
            found, weights = batch.solve(own - known)
            effects += self._placed(found, batch.effects)
            penalty += 0 if batch.cov is None else dot(found, weights)
        return effects, penalty

    def coloured(self, z: Expr) -> Expr:
        """Standard normal values, as effects with the covariance (H + G^-1)^-1."""
        effects = constant(np.zeros(self._size))
        for batch in self.batches[::-1]:
            unit = identity(len(batch.effects))
            root = lower_root(batch.solve(unit)[0] + unit * (batch.effects < 0))
            found = times(root, entries_at(z, batch.effects[:, None]))
            if batch.neighbours.size:
                found -= batch.solve(times(batch.links, entries_at(effects, batch.neighbours[:, None])))[0]
            effects += self._placed(found, batch.effects)
        return effects

    def _placed(self, x: Expr, effects: np.ndarray) -> Expr:
        return add_by_group(x, effects % self._size, self._size)


def dot(a: Expr, b: Expr | None = None) -> Expr:
    """sum(a * b), or sum(a). It is no sum over rows of data, so a search mustn't take a sample of its terms."""
    return matmul(flatten(a), constant(np.ones(a.size)) if b is None else flatten(b))


class _Batch:
    """Blocks of one size. Where they all have the same neighbours, those have one column. -1 pads either."""

    def __init__(self, information: Symmetric, prior: Prior, effects: np.ndarray, neighbours: np.ndarray) -> None:
        self.effects, self.neighbours = effects, neighbours
        self.cov = None if prior.cov is None else _covariances(prior.cov, prior.effects, effects)
        own = _looked_up(information, effects[:, None], effects)
        self.links = _looked_up(information, effects[:, None], neighbours)
        unit = identity(len(effects))
        if self.cov is None:
            self.pivot = own + unit * (effects < 0)
        else:
            self.pivot = unit + (times(own, self.cov) if self._is_full else own * transposed(self.cov))
        self.inverse = inverse(self.pivot)

    @property
    def _is_full(self) -> bool:
        return self.cov is not None and self.cov.shape[1] > 1

    def solve(self, score: Expr) -> tuple[Expr, Expr]:
        """C times the score, and G^-1 times that."""
        weights = solved(self.pivot, self.inverse, score)
        if self.cov is None:
            return weights, weights
        return times(self.cov, weights) if self._is_full else self.cov * weights, weights

    def complement(self) -> Symmetric:
        links, responses = self.links, self.solve(self.links)[0]
        if self.neighbours.shape[1] == 1:  # one product adds over the blocks
            rows = [reshape(transposed(x), (links.shape[1], x.size // links.shape[1])) for x in (links, responses)]
            products = matmul(rows[0], transpose(rows[1]))
        else:
            products = times(transposed(links), responses)
        first, second = np.triu_indices(len(self.neighbours))
        values = flatten(rearrange(products, lambda x: x[first, second]))
        return Symmetric(self.neighbours[first].ravel(), self.neighbours[second].ravel(), -values)


def _looked_up(matrix: Symmetric, first: np.ndarray, second: np.ndarray) -> Expr:
    """Its entries at these places, which broadcast: 0 where it has none."""
    size = 1 + max(x.max(initial=0) for x in (matrix.second, first, second))
    keys = np.append(matrix.first * size + matrix.second, size * size)
    wanted = np.minimum(first, second) * size + np.maximum(first, second)
    places = np.searchsorted(keys, wanted)
    is_found = keys[places] == wanted
    values = matrix.values if is_found.all() else concatenate([matrix.values, constant(0)])
    return entries_at(values, np.where(is_found, places, -1))


def _covariances(cov: Expr, listed: np.ndarray, effects: np.ndarray) -> Expr:
    """G for each block, or its diagonal as a column."""
    if cov.size == 1:
        return reshape(cov, (1, 1, 1))
    rows, entries = np.divmod(np.searchsorted(listed.ravel(), effects), listed.shape[1])
    if len(cov.shape) == 1:
        return entries_at(cov, rows[:, None])
    if len(effects) == cov.shape[0]:
        return reshape(cov, (*cov.shape, 1))
    is_linked = (rows[:, None] == rows) & (effects[:, None] >= 0) & (effects >= 0)
    places = np.where(is_linked, entries[:, None] * cov.shape[0] + entries, -1)
    return entries_at(concatenate([cov, constant(0)]), places)


def _batches(information: Symmetric, prior: Prior, is_own: np.ndarray) -> Iterator[_Batch]:
    """The blocks into which one list falls, by their sizes and their numbers of neighbours."""
    first, second, _ = information
    listed, size = prior.effects.ravel(), is_own.size
    is_inside, is_across = is_own[first] & is_own[second], is_own[first] != is_own[second]
    heads = np.repeat(prior.effects[:, 0], prior.effects.shape[1])
    roots = components(np.append(first[is_inside], heads), np.append(second[is_inside], listed), size)
    block_of = np.zeros(size, int)
    _, block_of[listed], sizes = np.unique(roots[listed], return_inverse=True, return_counts=True)
    inner, outer = np.where(is_own[first], [first, second], [second, first])[:, is_across]
    blocks, neighbours = np.divmod(np.unique(block_of[inner] * size + outer), size)
    counts, everyone = np.bincount(blocks, minlength=sizes.size), np.unique(outer)
    are_shared = blocks.size >= SPARSE * sizes.size * everyone.size
    work = sizes * everyone.size if are_shared else counts**2
    if max(sizes.max(), counts.max()) > MOST_CORRELATED or (sizes**2 + work).sum() > MOST_DENSE:
        raise TooDense
    kinds = _size_class(sizes) * MOST_CORRELATED + (0 if are_shared else _size_class(counts))
    members = listed[np.argsort(block_of[listed], kind="stable")]
    for kind in np.unique(kinds):
        is_chosen = kinds == kind
        around = everyone[:, None] if are_shared else padded(neighbours, counts, is_chosen)
        yield _Batch(information, prior, padded(members, sizes, is_chosen), around)


def _size_class(sizes: np.ndarray) -> np.ndarray:
    return np.ceil(np.log1p(sizes) / np.log(SIZE_RATIO)).astype(int)


def padded(entries: np.ndarray, counts: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    """[place, block] for the chosen blocks, from all the blocks' entries in turn."""
    blocks, places = repeats(counts[is_chosen])
    table = np.full((counts[is_chosen].max(), is_chosen.sum()), -1)
    table[places, blocks] = entries[np.repeat(is_chosen, counts)]
    return table
