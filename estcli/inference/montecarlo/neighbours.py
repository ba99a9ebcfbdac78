"""Proposals for data on which an estimator errs: the same model at other values of its unknowns.

Near values, spread as the estimates are, give control variates that span the low powers of the score, and reach the
tails of its errors. Far values cover rival peaks, such as a frequency's, which win too seldom for plain draws to show.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from estcli.graph.arrays import broadcast
from estcli.graph.program import Program
from estcli.inference.montecarlo.draws import Values, draw_variables
from estcli.inference.montecarlo.importance import Laws, Parts, Shifted
from estcli.inference.target import Variable, prior_target, support_box
from estcli.inference.transforms import Layout

MOST_WORK = 400_000  # of all the parts' densities at one draw
NEAREST, FARTHEST = 0.4, 8.0  # in typical errors, for one unknown: p_j / p then has a variance from e^0.16 - 1
MOST_NEAR, MOST_FAR, CANDIDATES, PILOT_DRAWS = 96, 192, 2000, 8
FAR = 5.0  # typical errors, past which a rival is another peak
RAREST = 1e-4  # the share of the risk, by Bhattacharyya's bound, below which a rival is left out


def neighbouring_laws(
    unknowns: Sequence[Variable], observed: Sequence[Variable], at: Mapping[str, np.ndarray], errors: Values
) -> list[Parts]:
    """`errors` are an estimator's on some draws, for any of the unknowns."""
    continuous = {x.name for x in unknowns if not x.distribution.support.is_discrete}
    if any(end.names & continuous for y in observed for end in y.distribution.support.placing):
        return []  # the data's possible values slide, so no density compares two true values
    layout, rng = Layout([x.symbol for x in unknowns]), np.random.default_rng(0)
    truth, (low, high) = layout.pack(at), map(layout.pack, support_box(unknowns))
    deviations = layout.join([errors.get(x.name, np.zeros((1, *x.shape))) for x in unknowns])
    deviations = np.nan_to_num(deviations, posinf=0, neginf=0)
    most = int(MOST_WORK / Program(prior_target(observed).log_value).work)
    true_laws = [replace(y, distribution=y.distribution.given(at)) for y in observed]
    pilot = draw_variables(true_laws, rng, PILOT_DRAWS)

    def legal(points: np.ndarray) -> np.ndarray:
        values = layout.split(np.unique(_on_lattices(unknowns, layout, points), axis=0))
        points = layout.pack(values)
        margins = [x for y in observed for x in y.distribution.margins() if x.names <= values.keys()]
        is_legal = ((low <= points) & (points <= high)).all(1) & (points != truth).any(1)
        for margin in Program(*margins, over=layout.symbols)(values) if margins else ():
            is_legal &= (margin.reshape(len(points), -1) >= 0).all(1)
        drawn = draw_variables(observed, rng, len(points), values) if is_legal.any() else {}
        return (
            points[is_legal & ~np.isnan(Layout([y.symbol for y in observed]).pack(drawn)).any(1)]
            if drawn
            else points[:0]
        )

    near = legal(_near(truth, deviations, low, high, min(most, MOST_NEAR), rng))
    parts: list[Parts] = [Laws(observed, layout.split(near))] if len(near) else []

    typical = np.median(np.abs(deviations), 0)
    is_wide = np.isfinite(high - low) & (high - low > 2 * FAR * typical)
    if not is_wide.any() or not most:
        return parts
    far = legal(np.where(is_wide, low + (high - low) * rng.random((min(CANDIDATES, 10 * most), len(truth))), truth))
    if len(far):
        logs = Laws(observed, layout.split(np.vstack([truth, far]))).log_densities(pilot)
        # A rival wins with a probability of about exp(-D / 4), for a Kullback-Leibler divergence D.
        log_chances = np.fmax(logs[:, 1:] - logs[:, :1], -np.inf).mean(0) / 4
        distances = np.nan_to_num(np.abs(far - truth) / typical).max(1).clip(max=1e6)
        far = far[(distances > FAR) & (log_chances + 2 * np.log(distances) > np.log(RAREST))]
        far = rng.permutation(far)[: min(most, MOST_FAR)]
    return parts + ([_halfway(observed, true_laws, layout, truth, far)] if len(far) else [])


def _near(
    truth: np.ndarray, errors: np.ndarray, low: np.ndarray, high: np.ndarray, most: int, rng: np.random.Generator
) -> np.ndarray:
    """Opposite pairs of points, at distances in geometric progression. A scale moves by factors."""
    size, is_scale = len(truth), (low >= 0) & np.isinf(high) & (truth > 0)
    errors = np.where(is_scale, np.log(np.fmax(1 + errors / truth, 0.1)), errors)
    errors = np.clip(errors, *np.quantile(errors, [0.05, 0.95], axis=0))
    axes = np.linalg.qr(errors, mode="r") / len(errors) ** 0.5
    count = min(most // 2, 8 + size * (size + 3))
    directions = rng.standard_normal((count, len(axes)))
    # In more dimensions, most pairs are needed close by, to span the quadratic terms.
    radii = NEAREST * (FARTHEST / NEAREST) ** (np.linspace(0, 1, count) ** size**0.5)
    offsets = directions * (radii / np.linalg.norm(directions, axis=1))[:, None] @ axes
    offsets = np.vstack([offsets, -offsets])
    return np.where(is_scale, truth * np.exp(offsets), truth + offsets)


def _on_lattices(unknowns: Sequence[Variable], layout: Layout, points: np.ndarray) -> np.ndarray:
    """With each discrete entry at the nearest of its values, and each simplex's total at 1."""
    values = layout.split(points)
    for x in unknowns:
        support, entries = x.distribution.support, values[x.name]
        if support.values is not None and (table := support.listed(MOST_FAR)):
            values[x.name] = np.take(table, np.abs(entries[..., None] - table).argmin(-1))
        elif support.is_discrete:
            values[x.name] = np.round(entries)
        elif support.is_simplex:
            values[x.name] = entries / entries.sum(-1, keepdims=True)
    return layout.pack(values)


def _halfway(
    observed: Sequence[Variable], true_laws: Sequence[Variable], layout: Layout, truth: np.ndarray, far: np.ndarray
) -> Parts:
    """In normal noise, a rival wins where the noise takes the signal halfway to its own. Other laws go all the way."""
    forms = [y.distribution.gaussian() if y.distribution.names <= layout.slices.keys() else None for y in observed]
    signals = [broadcast(form.mean, y.shape) for y, form in zip(observed, forms, strict=True) if form]
    if len(signals) < len(observed):
        return Laws(observed, layout.split(far))
    means = Program(*signals, over=layout.symbols)(layout.split(np.vstack([truth, far])))
    return Shifted(true_laws, {y.name: (mean[1:] - mean[0]) / 2 for y, mean in zip(observed, means, strict=True)})
