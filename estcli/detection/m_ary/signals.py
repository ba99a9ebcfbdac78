"""Recognising known signals in the same normal noise. Once that is whitened they are points, perhaps with a gain.

A gain that fades is observed, and has the same law under every hypothesis. If it only turns the points and scales their
squared distances by G, the regions keep their shapes, and every error rate follows from the Laplace transform of G
(Simon and Alouini, "Digital Communication over Fading Channels", 2000).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.gaussian import Block, normal_blocks, polynomial_form
from estcli.detection.observed import is_censored, values_of
from estcli.errors import NotConverged
from estcli.graph.analysis.breakpoints import PIECEWISE, breakpoints
from estcli.graph.arithmetic import exp, square
from estcli.graph.arrays import broadcast, concatenate, sum_to
from estcli.graph.expr import Expr
from estcli.graph.program import Program
from estcli.graph.structure import degree, substitute
from estcli.inference.gaussian.least_squares import Span
from estcli.inference.gaussian.recognize import whitened
from estcli.inference.montecarlo.draws import draw_variables
from estcli.inference.target import Variable, ancestors_first
from estcli.model.model import Model
from estcli.model.problem import Hypothesis
from estcli.options import Options

PROBES = 32  # draws of the gains, at which the points must keep their shape
SAME_SHAPE = 1e-9  # relative to their size: a mean's rounding, after a known interference has cancelled
CLOSED_FORM_ERROR, AVERAGE_ERROR = 1e-12, 1e-7  # relative, of the transform
COLUMNS = 2000  # values of the transform that are averaged at once


class Fading(NamedTuple):
    log_laplace: Callable[[np.ndarray], np.ndarray]  # s -> log E[exp(-s G)]
    error: float  # relative


class Signals(NamedTuple):
    points: np.ndarray  # [hypothesis, axis]: the means in unit white noise, in the fewest dimensions that hold them
    fading: Fading | None = None


def signals_of(hypotheses: Sequence[Hypothesis]) -> Signals | None:
    if any(hypothesis.whole.latent for hypothesis in hypotheses):
        return None
    if hypotheses[0].value:
        return _of_values(hypotheses[0].whole, values_of(hypotheses))
    blocks = normal_blocks([hypothesis.model for hypothesis in hypotheses])
    if blocks is None:
        return None
    pairs = [list(zip(of_model, blocks[0], strict=True)) for of_model in blocks]
    if not all(np.array_equal(a.law.root, b.law.root) for of_model in pairs for a, b in of_model):
        return None
    return Signals(_points(np.array([np.concatenate([_offsets(a, b) for a, b in of_model]) for of_model in pairs])))


def _offsets(block: Block, origin: Block) -> np.ndarray:
    return np.ravel(block.law.whitened(block.law.mean - origin.law.mean) * np.sqrt(block.counts)[:, None])


def _points(offsets: np.ndarray) -> np.ndarray:
    points = Span(offsets, lengths=np.full(len(offsets), np.linalg.norm(offsets))).coordinates
    return points if points.size else np.zeros((len(offsets), 1))


def _of_values(model: Model, values: np.ndarray) -> Signals | None:
    """Where the hypotheses are the values of the model's one unknown, so that their means are one batch."""
    (x,) = model.unknowns
    offsets = _whitened_offsets(model, x, values[0])
    if offsets is None:
        return None
    if offsets.names <= {x.name}:
        return Signals(_points(Program(offsets, over=[x.symbol])({x.name: values})[0]))
    gains = ancestors_first(model.observed, of=offsets.names)
    names = {y.name for y in gains}
    if offsets.names.union(*(y.distribution.names for y in gains)) - names != {x.name}:
        return None
    if any(x.name in y.distribution.names for y in gains):
        return None
    if any(x.name in each.zero.names for each in breakpoints([offsets], names, PIECEWISE)):
        return None  # the shape might change at gains too rare to draw
    drawn = {name: rows[:, None] for name, rows in draw_variables(gains, np.random.default_rng(0), PROBES).items()}
    (probes,) = Program(offsets, over=[x.symbol])(drawn | {x.name: values[None]})  # [draw, hypothesis, entry]
    sizes = np.linalg.norm(probes, axis=(1, 2))
    if not 0 < sizes.max() < np.inf:
        return None
    points = _points(probes[sizes.argmax()])
    maps = np.linalg.pinv(points) @ probes * (sizes.max() / np.where(sizes > 0, sizes, np.inf))[:, None, None]
    is_linear = np.abs(points @ np.linalg.pinv(points) @ probes - probes).max() <= SAME_SHAPE * sizes.max()
    if not is_linear or np.abs(maps @ maps.mT - np.eye(points.shape[1]))[sizes > 0].max() > SAME_SHAPE:
        return None
    farthest = int(np.linalg.norm(points, axis=1).argmax())
    gain = sum_to(square(substitute(offsets, {x.name: values[farthest]})), ()) / np.square(points[farthest]).sum()
    return Signals(points, _fading(replace(model, unknowns=(), observed=tuple(gains), observation=None), gain))


def _whitened_offsets(model: Model, x: Variable, origin: np.ndarray) -> Expr | None:
    """The means less those at x = origin, in units of the noise. None unless x moves only the means of normal data."""
    parts = []
    for y in model.observed:
        law, seen = y.distribution.gaussian(), (model.observation or {}).get(y.name)
        if x.name not in y.distribution.names:
            continue
        if law is None or y.distribution.support.is_discrete or is_censored(model):
            return None
        if any(spread is not None and x.name in spread.names for spread in (law.sd, law.cov)):
            return None
        offset = broadcast(law.mean - substitute(law.mean, {x.name: origin}), y.shape)
        parts.append(whitened(offset, law, seen.counts if seen else None))
    return concatenate(parts) if parts else None


def _fading(model: Model, gain: Expr) -> Fading:
    """`model` has the law of the variables that the gain uses."""
    blocks = normal_blocks([model], as_one=True) if degree(gain, gain.names) <= 2 else None
    if blocks is None:
        return Fading(lambda s: _averaged(model.observed, gain, s), AVERAGE_ERROR)
    a, b, _, offset = polynomial_form(gain, model, blocks[0], 2)
    a, centres = a[a > 0], b[a > 0] ** 2 / (4 * a[a > 0])  # G = least + the sum of (sqrt(a) Z + sqrt(centre))^2
    least = offset - centres.sum() if centres.sum() < (1 - CLOSED_FORM_ERROR) * offset else 0.0

    def log_laplace(s: np.ndarray) -> np.ndarray:
        pairs = zip(a, centres, strict=True)
        return -s * least - sum(
            np.log1p(2 * s * scale) / 2 + s * centre / (1 + 2 * s * scale) for scale, centre in pairs
        )

    return Fading(log_laplace, CLOSED_FORM_ERROR)


def _averaged(variables: Sequence[Variable], gain: Expr, s: np.ndarray) -> np.ndarray:
    from estcli.inference.expect import expect

    means = []
    for part in np.array_split(s.ravel(), -(-s.size // COLUMNS)):
        (found,) = expect(variables, [exp(-gain * part)], Options())
        if not (found.error <= AVERAGE_ERROR * found.value + np.finfo(float).tiny).all():
            raise NotConverged("The fading gain can't be averaged over to a known accuracy.")
        means.append(found.value)
    return np.log(np.concatenate(means)).reshape(s.shape)
