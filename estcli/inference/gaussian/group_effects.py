"""Normal group effects, integrated out in time linear in the rows.

One list goes entry by entry, in a form that keeps its digits even where each group has one reading and no noise.
`mixed_model` gives the same for effects that are correlated or nested.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Gaussian
from estcli.graph.analysis.entrywise import entries_used
from estcli.graph.arithmetic import log, sqrt, square
from estcli.graph.arrays import broadcast, concatenate, flatten, rearrange
from estcli.graph.derivatives import directional, gradient
from estcli.graph.expr import Expr, constant, reshape
from estcli.graph.structure import substitute
from estcli.graph.sums import total

UNSEEN = 1e-200  # the precision with which data give an entry that they never use


class GroupEffects(NamedTuple):
    """Normal lists, integrated out. Given the other unknowns, their entries fall into independent normal blocks."""

    mean: Expr  # of all the entries in turn
    blocks: np.ndarray  # [block, place]: the entries of each, padded with -1
    roots: Expr  # [block, z, place]: the response of each entry to its block's standard normal values
    log_volume: Expr  # half the log determinant of their covariance
    residuals: Expr  # standard normal, of the other unknowns: they stand for the data's residuals and the prior's
    inflation: Expr  # prior over posterior variances, by which the square of those residuals' rounding is magnified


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
        mean=flatten(prior_mean + shift * square(sd) * precision),
        blocks=np.arange(x.size)[:, None],
        roots=reshape(sd, (x.size, 1, 1)),
        log_volume=total(log(sd)),
        residuals=concatenate([shift * sqrt(precision / ratio), *within]),
        inflation=flatten(ratio) if within else constant([]),
    )
