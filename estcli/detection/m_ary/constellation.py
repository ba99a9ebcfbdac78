"""Signals in a plane of unit white noise, whose regions are polygons.

A polygon's probability is a signed sum, over its edges, of the mass that each hides from the true point. That mass is
an integral over the angles that the edge spans (Craig, "A new, simple and exact result for calculating the probability
of error for two-dimensional signal constellations", 1991).
"""

from __future__ import annotations

import numpy as np

from estcli.detection.m_ary.decision import Confusion, ConfusionRows, Rows, method_for
from estcli.detection.m_ary.fading import Fading
from estcli.detection.m_ary.signals import Signals
from estcli.univariate.panels import integrate_panels

UNDERFLOW = 1500  # a squared distance, beyond which a normal mass is below the least double
FADED = 8.5  # exp(-s^2/2) is then below rounding
FADED_ANGLE = 30.0  # in x: 1 / cosh(x) has then fallen below the wedge's error
WEDGE_ERROR = 1e-11  # relative
FAINT = 1e-13  # of the constellation's size: a difference that its rounding may make
RIVALS = 16  # that are added at a time to those that bound a region
BLOCK_ENTRIES, BATCH_WEDGES = 2**18, 256  # so that their arrays stay in the cache

Edges = tuple[np.ndarray, np.ndarray, np.ndarray]  # normals . (y - its point) <= limits, and each edge's ends along it


def accuracy_of(signals: Signals) -> float:
    """A tail's relative error. The rounding of a distance d counts d times, unless fading makes the tail a power."""
    size = np.abs(signals.points).max()
    return WEDGE_ERROR * (1 + min(size, UNDERFLOW)) + (signals.fading.error if signals.fading else 0.0)


def polygon_confusion(signals: Signals, log_weights: np.ndarray) -> Confusion | ConfusionRows:
    """Equally weighted points that are evenly spaced on a circle, as in PSK, need only one region."""
    points = np.pad(signals.points, ((0, 0), (0, 2 - signals.points.shape[1])))
    count, method = len(points), method_for(signals.fading is not None)
    steps = None if np.ptp(log_weights) else _steps_around_circle(points)
    if steps is None:
        columns = [_column(signals, points, log_weights, said) for said in range(count)]
        matrix, error = np.stack(columns, -1)
        return Confusion(matrix, error, method)
    column = _column(signals, points, log_weights, 0)[:, np.argsort(steps)]
    parts = np.array_split(np.arange(count), -(-(count**2) // BLOCK_ENTRIES))
    return ConfusionRows((Rows(trues, *column[:, (steps[trues, None] - steps) % count]) for trues in parts), method)


def _steps_around_circle(points: np.ndarray) -> np.ndarray | None:
    """From the first point to each, if they are the corners of a regular polygon."""
    spokes, count = (points - points.mean(0)) @ [1, 1j], len(points)
    steps = np.rint(np.angle(spokes * spokes[0].conj()) * count / (2 * np.pi)).astype(int) % count
    is_even = np.abs(spokes - spokes[0] * np.exp(2j * np.pi * steps / count)).max() < FAINT * abs(spokes[0])
    return steps if is_even and np.bincount(steps).max() == 1 else None


def _column(signals: Signals, points: np.ndarray, log_weights: np.ndarray, said: int) -> np.ndarray:
    """[value or error, true point]: the probability of one region."""
    edges = _edges(points, log_weights, said)
    if edges is None:
        return np.zeros((2, len(points)))
    normals, limits, spans = edges
    # Seen from each true point: how far inside each edge it is, and where along it the edge starts and ends.
    depths = limits - (points - points[said]) @ normals.T
    along = spans - ((points - points[said]) @ (normals[:, ::-1] * [-1, 1]).T)[..., None]
    depths = np.where(np.abs(depths) < 1e-12, 1e-12 * np.where(normals @ [0.8, 0.6123] > 0, 1, -1), depths)
    hidden = _hidden(np.abs(depths), along[..., 0], along[..., 1], signals.fading)
    angles = (np.sign(depths) * np.diff(np.arctan2(along, np.abs(depths)[..., None]))[..., 0]).sum(1) / (2 * np.pi)
    is_inside = (depths > 0).all(1)
    is_near = (np.abs(depths) < 1e-9).any(1) & (np.abs(along) < 1e-6).any((1, 2))  # at a corner
    in_view = np.where(is_near, angles + _open_angle(normals, spans), is_inside)
    return np.array([np.maximum(in_view - (np.sign(depths) * hidden).sum(1), 0), accuracy_of(signals) * hidden.sum(1)])


def _open_angle(normals: np.ndarray, spans: np.ndarray) -> float:
    """The share of all directions in which a polygon goes on for ever."""
    tangents = normals[:, ::-1] * [-1, 1]
    leaving, arriving = tangents[np.isinf(spans[:, 1])], -tangents[np.isinf(spans[:, 0])]
    return float(np.arccos(np.clip(leaving[0] @ arriving[0], -1, 1)) / (2 * np.pi)) if len(leaving) == 1 else 0.0


def _edges(points: np.ndarray, log_weights: np.ndarray, said: int) -> Edges | None:
    """Those of one region, or None if it is empty. The nearest rivals bound it first, then any that still cut it."""
    offsets, leads = points - points[said], log_weights[said] - log_weights
    distances = np.hypot(*offsets.T)
    is_twin = distances <= 1e-12 * np.abs(points).max()
    is_earlier = np.arange(len(points)) < said
    if log_weights[said] == -np.inf or (is_twin & ((leads < -1e-13) | (is_earlier & (leads < 1e-13)))).any():
        return None
    rivals = ~is_twin & (leads < np.inf)
    normals = offsets[rivals] / distances[rivals, None]
    limits = distances[rivals] / 2 + leads[rivals] / distances[rivals]
    order, is_used = np.argsort(limits, kind="stable"), np.zeros(len(limits), bool)
    is_cutting = ~is_used
    while True:
        is_used[order[is_cutting[order]][:RIVALS]] = True
        edges = _intersection(normals[is_used], limits[is_used])
        if edges is None or is_used.all():
            return edges
        cosines, sines = edges[0] @ normals.T, (edges[0][:, ::-1] * [-1, 1]) @ normals.T
        ends = np.where(np.abs(sines) < 1e-11, 0, np.where(sines > 0, edges[2][:, 1:], edges[2][:, :1]))
        is_beyond = edges[1][:, None] * cosines + ends * sines > limits + 1e-11 * np.abs(limits)
        is_cutting = (is_beyond.any(0) | (len(cosines) == 1) & (cosines[0] < 0)) & ~is_used  # a half plane has depth
        if not is_cutting.any():
            return edges


def _intersection(normals: np.ndarray, limits: np.ndarray) -> Edges | None:
    # On line i, at limits[i] normals[i] + s tangent, rival j needs s sines[i, j] <= rooms[i, j].
    cosines, sines = normals @ normals.T, (normals[:, ::-1] * [-1, 1]) @ normals.T
    rooms, slack = limits - limits[:, None] * cosines, 1e-11 * (np.abs(limits) + np.abs(limits)[:, None])
    is_parallel = np.abs(sines) < 1e-11
    is_repeat = (cosines < 0) | np.tri(len(limits), k=-1, dtype=bool)
    is_shut = (is_parallel & ((rooms < -slack) | ((rooms <= slack) & is_repeat))).any(1)
    starts = np.where(~is_parallel & (sines < 0), rooms / sines, -np.inf).max(1, initial=-np.inf)
    stops = np.where(~is_parallel & (sines > 0), rooms / sines, np.inf).min(1, initial=np.inf)
    is_edge = ~is_shut & (stops - starts > 1e-10 * np.abs(limits))  # where many regions meet, rounding makes stubs
    if len(limits) and not is_edge.any():
        return None
    return normals[is_edge], limits[is_edge], np.stack([starts, stops], 1)[is_edge]


def _hidden(depth: np.ndarray, start: np.ndarray, stop: np.ndarray, fading: Fading | None) -> np.ndarray:
    """The mass behind a segment that runs from `start` to `stop` on a line `depth` away."""
    is_across = (start < 0) & (stop > 0)
    starts = np.array([np.abs(start), np.abs(stop), np.where(is_across, 0, np.inf)])
    first, last, half = wedge(np.broadcast_to(depth, starts.shape), starts, fading)
    return np.where(is_across, 2 * half - first - last, np.abs(first - last))


def wedge(depth: np.ndarray, start: np.ndarray, fading: Fading | None) -> np.ndarray:
    """The mass behind the line from `start` on: the integral of E[exp(-G r^2/2)] d / (2 pi r^2), with r^2 = d^2 + s^2.

    In x, where s = d sinh(x), the integrand E[exp(-G r^2/2)] / cosh(x) is smooth at every depth d. Unfaded, G is 1.
    """
    is_seen = depth**2 + start**2 < (np.inf if fading else UNDERFLOW)
    # A regular constellation has few distinct wedges. Rounding them moves a mass by less than its stated error.
    mantissas, exponents = np.frexp([depth[is_seen], start[is_seen]])
    rounded = np.ldexp(np.round(mantissas, 14), exponents)
    wedges, copies = np.unique(rounded[0] + 1j * rounded[1], return_inverse=True)
    low, high = np.arcsinh(np.hypot(wedges.imag, np.array([[0], [FADED]])) / wedges.real)

    high = low + FADED_ANGLE if fading else high

    def log_totals(rows: np.ndarray) -> np.ndarray:
        def log_integrand(which: np.ndarray, x: np.ndarray) -> np.ndarray:
            stretch = np.cosh(x)
            s = (wedges.real[rows[which], None] * stretch) ** 2 / 2
            return (fading.log_laplace(s) if fading else -s) - np.log(stretch)

        return integrate_panels(log_integrand, low[rows], high[rows], np.arange(len(rows)), len(rows), 1e-8).log_total

    masses = np.zeros(depth.shape)
    if len(wedges):
        batches = np.array_split(np.arange(len(wedges)), -(-len(wedges) // BATCH_WEDGES))
        masses[is_seen] = np.exp(np.concatenate(list(map(log_totals, batches))))[copies] / (2 * np.pi)
    return masses
