"""Lists of unknowns whose entries are independent given the other unknowns, so that each can be integrated alone."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Gaussian
from estcli.graph.arithmetic import sqrt, square
from estcli.graph.arrays import broadcast, concatenate, rearrange
from estcli.graph.derivatives import directional, gradient
from estcli.graph.expr import Expr, constant, walk
from estcli.graph.structure import substitute

UNSEEN = 1e-200  # the precision with which data give an entry that they never use


def entries_used(f: Expr, x: Expr) -> np.ndarray | None:
    """For each entry of f, the entry of x that it uses, or -1. None if one of them uses several.

    The sums of 1, i and i^2 over the entries i that are used pass along the graph. Their variance is 0 for just one.
    """
    sums: dict[Expr, np.ndarray] = {}
    for node in walk([f]):
        if node.name == x.name:
            sums[node] = np.reshape(np.arange(x.size) ** np.arange(3.0)[:, None], (3, *x.shape))
        elif node.op and x.name in node.names:
            if node.op.partials:
                count, first, second = reduce(np.add, [sums[arg] for arg in node.args if arg in sums])
            elif node.op.is_linear:
                count, first, second = node.op.value(*(sums.get(arg, np.zeros((3, *arg.shape))) for arg in node.args))
            else:
                return None
            if (count * second != first**2).any():
                return None
            sums[node] = np.stack([np.broadcast_to(own / count.clip(1), node.shape) for own in (count, first, second)])
    count, entries, _ = sums.get(f, np.zeros((3, *f.shape)))
    return np.where(count > 0, entries, -1).astype(int)


class GroupEffects(NamedTuple):
    """A normal list x, integrated out. Given the other unknowns its entries are independent normal(mean, sd)."""

    mean: Expr
    sd: Expr
    residuals: Expr  # standard normal, of the other unknowns: they stand for the data's residuals and the prior's


def group_effects(x: Expr, prior: Gaussian, residuals: Expr) -> GroupEffects:
    """For standard normal residuals that are affine in x, and each use one entry of it at most.

    Each group's least-squares fit lies at `shift` from the prior's mean, with variance 1 / precision + prior.sd^2.
    That, and the residuals about the fits, are all that the other unknowns see.
    """

    def along(direction: Expr) -> Expr:
        return directional(residuals, [x], [direction])

    def by_group(weights: Expr) -> Expr:
        return gradient(residuals, [x], weights)[0]

    prior_mean, groups = broadcast(prior.mean, x.shape), entries_used(residuals, x)
    assert prior.sd is not None and groups is not None
    at_mean = substitute(residuals, {x.name: prior_mean})
    precision = by_group(along(constant(np.ones(x.shape)))) + UNSEEN
    shift = -by_group(at_mean) / precision
    ratio = 1 + square(prior.sd) * precision
    # A residual that is alone in its group is fitted exactly. Its rounding would count once the noise is tiny.
    is_left = (np.bincount(groups + 1)[groups + 1] > 1) | (groups < 0)
    within = [rearrange(at_mean + along(shift), lambda rows: rows[is_left])] if is_left.any() else []
    sd = prior.sd / sqrt(ratio)
    return GroupEffects(
        mean=prior_mean + shift * square(sd) * precision,
        sd=sd,
        residuals=concatenate([shift * sqrt(precision / ratio), *within]),
    )
