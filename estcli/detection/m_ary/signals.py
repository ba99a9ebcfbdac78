"""Recognising known signals in the same normal noise. Once that is whitened they are points, perhaps with a gain.

A gain is made of data that are ancillary: their law is the same under every hypothesis. Those may be a channel that the
receiver knows, its estimate of one, or the symbol before in differential keying.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.conditioning.ancillary import ancillaries
from estcli.detection.laws.conditioning.statistic import is_same_law
from estcli.detection.laws.gaussian import Block, normal_blocks
from estcli.detection.m_ary.fading import Fading, fading_of
from estcli.detection.observed import is_censored, values_of, versions
from estcli.distributions.base import Distribution
from estcli.distributions.real import Normal
from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints
from estcli.graph.arrays import broadcast, concatenate, stack
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.graph.matrices import matmul
from estcli.graph.program import Program, evaluate
from estcli.graph.structure import substitute
from estcli.inference.gaussian.law import NormalLaw
from estcli.inference.gaussian.least_squares import Span
from estcli.inference.gaussian.recognize import whitened
from estcli.inference.montecarlo.draws import Values, draw_variables
from estcli.inference.target import Variable, ancestors_first
from estcli.model.model import Model
from estcli.model.problem import Hypothesis
from estcli.numerics.householder import triangular_factor

PROBES = 32  # draws of the gains, at which the points must keep their shape
SAME_SHAPE = 1e-9  # relative to their size: a mean's rounding, after a known interference has cancelled
SAME_LAW = 1e-13  # relative: the rounding of a mean or a covariance
MOST_MODELS = 64  # values of one unknown that may each get a model of their own. Later work grows as their square
MOST_REGRESSED = 64  # values of jointly normal data, among which ancillary ones are sought


class Signals(NamedTuple):
    points: np.ndarray  # [hypothesis, axis]: the means in unit white noise, in the fewest dimensions that hold them
    fading: Fading | None = None


class Offsets(NamedTuple):
    """Each hypothesis's means less the first one's, in units of the noise, as formulas of the gains."""

    gains: Sequence[Variable]
    of_one: Callable[[int], Expr]
    at: Callable[[Values], np.ndarray]  # [draw, hypothesis, entry], for a batch of the gains


def signals_of(hypotheses: Sequence[Hypothesis]) -> Signals | None:
    whole = hypotheses[0].whole
    if is_censored(whole):
        return None
    offsets = _of_values(whole, values_of(hypotheses)) if hypotheses[0].value else None
    if offsets is None and (whole.latent or not hypotheses[0].value or len(hypotheses) <= MOST_MODELS):
        models = [hypothesis.model for hypothesis in hypotheses]
        blocks = normal_blocks(models)
        if blocks is not None and _have_same_noise(blocks):
            rows = [np.concatenate(list(map(_whitened_gap, of_model, blocks[0]))) for of_model in blocks]
            return Signals(_points(np.array(rows)))
        joint = blocks and normal_blocks(models, as_one=True)
        offsets = _by_regression([block.law for (block,) in joint]) if joint else _of_models(models)
    return offsets and _with_gain(offsets)


def _have_same_noise(blocks: Sequence[Sequence[Block]]) -> bool:
    pairs = (pair for of_model in blocks for pair in zip(of_model, blocks[0], strict=True))
    return all(np.array_equal(a.law.root, b.law.root) for a, b in pairs)


def _whitened_gap(block: Block, origin: Block) -> np.ndarray:
    return np.ravel(block.law.whitened(block.law.mean - origin.law.mean) * np.sqrt(block.counts)[:, None])


def _points(offsets: np.ndarray) -> np.ndarray:
    points = Span(offsets, lengths=np.full(len(offsets), np.linalg.norm(offsets))).coordinates
    return points if points.size else np.zeros((len(offsets), 1))


def _with_gain(offsets: Offsets) -> Signals | None:
    """None unless the gains only turn the points and scale them."""
    if not offsets.gains:
        return Signals(_points(offsets.at({})[0]))
    probes = offsets.at(draw_variables(offsets.gains, np.random.default_rng(0), PROBES))
    sizes = np.linalg.norm(probes, axis=(1, 2))
    if not 0 < sizes.max() < np.inf:
        return None
    points = _points(probes[sizes.argmax()])
    maps = np.linalg.pinv(points) @ probes * (sizes.max() / np.where(sizes > 0, sizes, np.inf))[:, None, None]
    is_linear = np.abs(points @ (np.linalg.pinv(points) @ probes) - probes).max() <= SAME_SHAPE * sizes.max()
    if not is_linear or np.abs(maps @ maps.mT - np.eye(points.shape[1]))[sizes > 0].max() > SAME_SHAPE:
        return None
    lengths = np.linalg.norm(points, axis=1)
    fading = fading_of(offsets.gains, offsets.of_one(int(lengths.argmax())) / lengths.max(), 2 * lengths.max())
    return fading and Signals(points, fading)


def _of_values(model: Model, values: np.ndarray) -> Offsets | None:
    """Where the hypotheses are the values of the model's one unknown, so that their means are one batch."""
    (x,) = model.unknowns
    users = [y for y in model.observed if x.name in y.distribution.names]
    offsets = _whitened_offsets(model, users, [y.distribution.given({x.name: values[0]}) for y in users])
    if offsets is None:
        return None
    gains = _gains(model, users, offsets.names - {x.name})
    if gains is None:
        return None
    if any(x.name in each.zero.names for each in breakpoints([offsets], offsets.names - {x.name}, PIECEWISE)):
        return None  # the shape might change at gains too rare to draw
    program = Program(offsets, over=[x.symbol])
    return Offsets(
        gains,
        lambda k: substitute(offsets, {x.name: values[k]}),
        lambda drawn: program({name: rows[:, None] for name, rows in drawn.items()} | {x.name: values[None]})[0],
    )


def _of_models(models: Sequence[Model]) -> Offsets | None:
    shared = {y.name for y in ancillaries(models)}
    columns = [ys for ys in versions(models) if ys[0].name not in shared]
    if not columns or any(model.latent for model in models):
        return None
    each = list(zip(*columns, strict=True))
    users, origins = each[0], [y.distribution for y in each[0]]
    rows = [row for ys in each if (row := _whitened_offsets(models[0], ys, origins)) is not None]
    names = set[str]().union(*(row.names for row in rows))
    gains = _gains(models[0], users, names)
    if len(rows) < len(models) or not gains or breakpoints(rows, names, PIECEWISE):
        return None
    return Offsets(gains, rows.__getitem__, lambda drawn: evaluate(stack(rows), drawn))


def _whitened_offsets(model: Model, users: Sequence[Variable], origins: Sequence[Distribution]) -> Expr | None:
    """Their means less those of other laws, in units of the noise. None unless they differ only in normal means."""
    parts, latent = [], {u.name for u in model.latent}
    for y, origin in zip(users, origins, strict=True):
        law, other, seen = y.distribution.gaussian(), origin.gaussian(), (model.observation or {}).get(y.name)
        if law is None or other is None or y.distribution.support.is_discrete or y.distribution.names & latent:
            return None
        if not is_same_law(law[1:], other[1:]):
            return None
        parts.append(whitened(broadcast(law.mean - other.mean, y.shape), law, seen.counts if seen else None))
    return concatenate(parts) if parts else None


def _gains(model: Model, users: Sequence[Variable], names: Collection[str]) -> list[Variable] | None:
    """The named variables with their ancestors, unless the hypothesis bears on one of those."""
    gains = ancestors_first(model.latent + model.observed, of=names)
    is_told = any(u.distribution.names & {x.name for x in model.unknowns} for u in model.latent)
    return None if is_told or any(y in gains for y in users) else gains


def _by_regression(laws: Sequence[NormalLaw]) -> Offsets | None:
    """For jointly normal data, if the rest have the same covariance given the ancillary entries.

    With those entries first, a triangular root of the covariance has their loadings and then that of the rest.
    """
    means, roots = np.array([law.mean[0] for law in laws]), np.array([law.root[0] for law in laws])
    if means.shape[1] > MOST_REGRESSED:
        return None
    covs, sds, chosen = roots @ roots.mT, np.linalg.norm(roots[0], axis=1), list[int]()
    is_alike = np.ptp(covs, axis=0) <= SAME_LAW * np.outer(sds, sds)
    for i in np.flatnonzero(np.ptp(means, axis=0) <= SAME_LAW * sds).tolist():
        chosen += [i] if is_alike[i, [*chosen, i]].all() else []
    order, count = [*chosen, *(i for i in range(len(sds)) if i not in chosen)], len(chosen)
    if count == len(sds):
        return None
    roots = triangular_factor(roots[:, order].mT).mT
    roots, means = roots * np.sign(np.diagonal(roots, 0, 1, 2))[:, None], means[:, order[count:], None]
    white = np.linalg.solve(roots[0, count:, count:], np.concatenate([roots[:, count:], means], 2))
    white -= white[0]
    if np.abs(white[..., count:-1]).max() > SAME_SHAPE:
        return None
    slopes, gaps = white[..., :count], white[..., -1]
    if not count:
        return Offsets([], lambda k: constant(gaps[k]), lambda _: gaps[None])
    z = Variable(fresh_variable((count,)), Normal(mean=constant(0), sd=constant(1)))
    return Offsets(
        [z],
        lambda k: matmul(constant(slopes[k]), z.symbol) + gaps[k],
        lambda drawn: np.einsum("hec,dc->dhe", slopes, drawn[z.name]) + gaps,
    )
