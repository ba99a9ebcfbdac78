"""Observed variables that are jointly normal, as means and square roots of covariances."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.draws import versions
from estcli.graph.arrays import broadcast, concatenate
from estcli.graph.structure import degree
from estcli.inference.affine import affine_form
from estcli.inference.target import Variable
from estcli.inference.transforms import Layout
from estcli.model.model import Model

MOST_CORRELATED = 3000


class Block(NamedTuple):
    """Independent rows, each mean + root @ Z and drawn `counts` times. One root may serve all the rows."""

    mean: np.ndarray  # [row, entry]
    root: np.ndarray  # [row or 1, entry, entry]
    counts: np.ndarray

    def whitened(self, x: np.ndarray) -> np.ndarray:
        """root^-1 x, for x[row, entry]."""
        if self.root.shape[-1] == 1:
            return x / self.root[:, 0]
        if len(self.root) == 1:
            return np.linalg.solve(self.root[0], x.T).T
        return np.linalg.solve(self.root, x[..., None])[..., 0]


def normal_blocks(models: Sequence[Model], *, as_one: bool = False) -> list[list[Block]] | None:
    """For each hypothesis, the same independent blocks of the observed values, in the first one's order."""
    columns = list(versions(models))
    for y in (y for ys in columns for y in ys):
        form = y.distribution.gaussian()
        if form is None or y.distribution.support.is_discrete:
            return None
        if any(x is not None and x.names for x in form[1:]) or degree(form.mean, form.mean.names) > 1:
            return None
    seen = models[0].observation or {}
    counts = [seen[ys[0].name].counts if ys[0].name in seen else None for ys in columns]
    if as_one or any(y.distribution.names for ys in columns for y in ys):
        if sum(ys[0].symbol.size for ys in columns) > MOST_CORRELATED or any(own is not None for own in counts):
            return None
        return [[_joint(ys)] for ys in zip(*columns, strict=True)]
    widths = [max((y.distribution.event_shape or (1,))[0] for y in ys) for ys in columns]
    return [list(map(_block, ys, widths, counts)) for ys in zip(*columns, strict=True)]


def _block(y: Variable, width: int, counts: np.ndarray | None = None) -> Block:
    form = y.distribution.gaussian()
    assert form is not None
    mean = np.zeros(y.shape) if form.mean.names else np.broadcast_to(form.mean.value, y.shape)
    if form.cov is not None:
        root = np.linalg.cholesky(form.cov.value)[None]
    else:
        assert form.sd is not None
        sd = np.broadcast_to(np.abs(form.sd.value), y.shape).reshape(-1, width)
        root = (sd[:1] if (sd == sd[0]).all() else sd)[..., None] * np.eye(width)
    mean = mean.reshape(-1, width)
    return Block(mean, root, np.ones(len(mean)) if counts is None else counts.ravel())


def _joint(ys: Sequence[Variable]) -> Block:
    """All the values as one row. Where means use other values, y = c + B y + R Z, so y = (I - B)^-1 (c + R Z)."""
    layout = Layout([y.symbol for y in ys])
    size = layout.size
    root, start = np.zeros((size, size)), 0
    for y in ys:
        block = _block(y, (y.distribution.event_shape or (1,))[0])
        for own in np.broadcast_to(block.root, (len(block.mean), *block.root.shape[1:])):
            root[start : start + len(own), start : start + len(own)] = own
            start += len(own)
    means = concatenate([broadcast(form.mean, y.shape) for y in ys if (form := y.distribution.gaussian())])
    if not means.names:
        return Block(means.value[None], root[None], np.ones(1))
    offset, slopes = affine_form(means, layout)
    solved = np.linalg.solve(np.eye(size) - slopes.T, np.column_stack([offset, root]))
    return Block(solved[None, :, 0], solved[None, :, 1:], np.ones(1))
