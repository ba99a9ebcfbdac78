"""Known signals in the same normal noise. Once that is whitened they are points, and the regions are polygons."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.detection.laws.gaussian import Block, normal_blocks
from estcli.detection.m_ary.decision import OVER_REGIONS, Confusion
from estcli.detection.rules import Rule, log_weights_of
from estcli.graph.expr import constant
from estcli.graph.program import evaluate
from estcli.graph.special.normal import Phi
from estcli.inference.gaussian.least_squares import Span
from estcli.model.model import Model
from estcli.univariate.panels import integrate_panels

UNDERFLOW = 1500  # a squared distance, beyond which a normal mass is below the least double
FADED = 8.5  # exp(-s^2/2) is then below rounding


def constellation_of(models: Sequence[Model]) -> np.ndarray | None:
    """The means in unit white noise, in the fewest dimensions that hold them."""
    blocks = normal_blocks(models)
    if blocks is None:
        return None
    pairs = [list(zip(of_model, blocks[0], strict=True)) for of_model in blocks]
    if not all(np.array_equal(a.law.root, b.law.root) for of_model in pairs for a, b in of_model):
        return None
    rows = np.array([np.concatenate([_offsets(a, b) for a, b in of_model]) for of_model in pairs])
    points = Span(rows, lengths=np.full(len(rows), np.linalg.norm(rows))).coordinates
    return points if points.size else np.zeros((len(rows), 1))


def _offsets(block: Block, origin: Block) -> np.ndarray:
    return np.ravel(block.law.whitened(block.law.mean - origin.law.mean) * np.sqrt(block.counts)[:, None])


def polygon_confusion(points: np.ndarray, rule: Rule) -> Confusion:
    """A polygon's probability is a signed sum, over its edges, of the mass that each hides from the true point."""
    points = np.pad(points, ((0, 0), (0, 2 - points.shape[1])))
    count, log_weights = len(points), log_weights_of(rule, len(points))
    matrix, error = np.zeros((count, count)), np.zeros((count, count))
    for said in range(count):
        edges = _edges(points, log_weights, said)
        if edges is None:
            continue
        normals, limits, spans = edges
        # Seen from each true point: how far inside each edge it is, and where along it the edge starts and ends.
        depths = limits - (points - points[said]) @ normals.T
        along = spans - ((points - points[said]) @ (normals[:, ::-1] * [-1, 1]).T)[..., None]
        depths = np.where(np.abs(depths) < 1e-12, 1e-12 * np.where(normals @ [0.8, 0.6123] > 0, 1, -1), depths)
        hidden = _hidden(np.abs(depths), along[..., 0], along[..., 1])
        angles = (np.sign(depths) * np.diff(np.arctan2(along, np.abs(depths)[..., None]))[..., 0]).sum(1) / (2 * np.pi)
        is_inside = (depths > 0).all(1)
        is_near = (np.abs(depths) < 1e-9).any(1) & (np.abs(along) < 1e-6).any((1, 2))  # at a corner
        in_view = np.where(is_near, angles + _open_angle(normals, spans), is_inside)
        matrix[:, said] = in_view - (np.sign(depths) * hidden).sum(1)
        error[:, said] = (1e-11 * (1 + np.abs(points).max()) * hidden).sum(1)
    return Confusion(np.maximum(matrix, 0), error, OVER_REGIONS)


def _open_angle(normals: np.ndarray, spans: np.ndarray) -> float:
    """The share of all directions in which a polygon goes on for ever."""
    tangents = normals[:, ::-1] * [-1, 1]
    leaving, arriving = tangents[np.isinf(spans[:, 1])], -tangents[np.isinf(spans[:, 0])]
    return float(np.arccos(np.clip(leaving[0] @ arriving[0], -1, 1)) / (2 * np.pi)) if len(leaving) == 1 else 0.0


def _edges(points: np.ndarray, log_weights: np.ndarray, said: int) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The region as normals . (y - its point) <= limits, with each edge's ends along it. None if it is empty."""
    offsets, leads = points - points[said], log_weights[said] - log_weights
    distances = np.hypot(*offsets.T)
    is_twin = distances <= 1e-12 * np.abs(points).max()
    is_earlier = np.arange(len(points)) < said
    if log_weights[said] == -np.inf or (is_twin & ((leads < -1e-13) | (is_earlier & (leads < 1e-13)))).any():
        return None
    rivals = ~is_twin & (leads < np.inf)
    normals = offsets[rivals] / distances[rivals, None]
    limits = distances[rivals] / 2 + leads[rivals] / distances[rivals]
    # On line i, at limits[i] normals[i] + s tangent, rival j needs s sines[i, j] <= rooms[i, j].
    cosines, sines = normals @ normals.T, (normals[:, ::-1] * [-1, 1]) @ normals.T
    rooms, slack = limits - limits[:, None] * cosines, 1e-11 * (np.abs(limits) + np.abs(limits)[:, None])
    is_parallel = np.abs(sines) < 1e-11
    is_repeat = (cosines < 0) | np.tri(len(limits), k=-1, dtype=bool)
    is_shut = (is_parallel & ((rooms < -slack) | ((rooms <= slack) & is_repeat))).any(1)
    starts = np.where(~is_parallel & (sines < 0), rooms / sines, -np.inf).max(1, initial=-np.inf)
    stops = np.where(~is_parallel & (sines > 0), rooms / sines, np.inf).min(1, initial=np.inf)
    is_edge = ~is_shut & (stops - starts > 1e-10 * np.abs(limits))  # where many regions meet, rounding makes stubs
    if rivals.any() and not is_edge.any():
        return None
    return normals[is_edge], limits[is_edge], np.stack([starts, stops], 1)[is_edge]


def _hidden(depth: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The standard normal mass behind a segment that runs from `start` to `stop` on a line `depth` away."""
    first, last = _wedge(depth, np.abs(start)), _wedge(depth, np.abs(stop))
    return np.where((start < 0) & (stop > 0), evaluate(Phi(constant(-depth))) - first - last, np.abs(first - last))


def _wedge(depth: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The mass behind the line from `start` on: the integral of exp(-r^2/2) d / (2 pi r^2), with r^2 = d^2 + s^2.

    In x, where s = d sinh(x), the integrand exp(-r^2/2) / cosh(x) is smooth at every depth d.
    """
    is_seen = depth**2 + start**2 < UNDERFLOW
    # A regular constellation has few distinct wedges. Rounding them moves a mass by less than its stated error.
    mantissas, exponents = np.frexp([depth[is_seen], start[is_seen]])
    rounded = np.ldexp(np.round(mantissas, 14), exponents)
    wedges, copies = np.unique(rounded[0] + 1j * rounded[1], return_inverse=True)
    low, high = np.arcsinh(np.hypot(wedges.imag, np.array([[0], [FADED]])) / wedges.real)

    def log_integrand(wedge: np.ndarray, x: np.ndarray) -> np.ndarray:
        return -((wedges.real[wedge, None] * np.cosh(x)) ** 2) / 2 - np.log(np.cosh(x))

    masses, count = np.zeros(depth.shape), len(wedges)
    if count:
        log_totals = integrate_panels(log_integrand, low, high, np.arange(count), count, 1e-8).log_total
        masses[is_seen] = np.exp(log_totals)[copies] / (2 * np.pi)
    return masses
