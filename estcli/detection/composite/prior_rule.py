"""One quadrature rule over the prior, shared by many data sets: far cheaper than a search for each, where it serves.

Each unknown is written as Q(Phi(z)) for its prior's quantile function Q, and the trapezoid rule is taken in z.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from estcli.graph.expr import constant
from estcli.graph.program import Program
from estcli.graph.special import Phi
from estcli.inference.target import ancestors_first
from estcli.model.model import Model

FARTHEST = 5.0  # in z
TOLERANCE = 0.02  # between a rule and its every other node. The error falls at least as the fourth power of this
POINTS = {1: (33, 65, 129, 513), 2: (25, 49)}  # along each axis, by the number of unknowns
NUMBERS = 1 << 21  # log likelihoods held at once


def log_evidences(model: Model, data: Mapping[str, np.ndarray]) -> np.ndarray:
    """The log of the likelihood's mean over the prior, for each data set. NaN where the rule can't vouch for it."""
    found = np.full(len(next(iter(data.values()))), np.nan)
    if any(x.shape or x.distribution.support.is_discrete for x in model.unknowns):
        return found
    factors = model.likelihood_factors(of_new_data=True)
    symbols = [x.symbol for x in model.unknowns + model.observed]
    likelihood = Program(sum((factor.log_value for factor in factors), constant(0)), over=symbols)
    for points in POINTS.get(len(model.unknowns), ()):
        unsettled = np.flatnonzero(np.isnan(found))
        if not unsettled.size:
            break
        nodes, weights = _rule(model, points)
        for rows in np.array_split(unsettled, 1 + len(unsettled) * len(weights) // NUMBERS):
            logs = np.fmax(likelihood(nodes | {name: sets[rows, None] for name, sets in data.items()})[0], -np.inf)
            top = logs.max(1)
            fine, coarse, rim = (np.exp(logs - top[:, None]) @ weights).T
            is_settled = (np.abs(coarse - fine) <= TOLERANCE * fine) & (rim <= TOLERANCE**2 * fine)
            found[rows] = np.where(is_settled, top + np.log(fine), np.nan)
    return found


def _rule(model: Model, points: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The nodes, and columns of weights: of the rule, of its every other node, and of its outermost ones."""
    places = np.indices((points,) * len(model.unknowns)).reshape(len(model.unknowns), -1)
    z = np.linspace(-FARTHEST, FARTHEST, points)[places]
    nodes: dict[str, np.ndarray] = {}
    for x, scores in zip(ancestors_first(model.unknowns), z, strict=True):
        nodes[x.name] = x.distribution.quantile(Phi(constant(scores)).value, nodes, ())
    density = np.exp(-(z**2).sum(0) / 2)
    fine, coarse = (masses / masses.sum() for masses in (density, density * (places % 2 == 0).all(0)))
    return nodes, np.stack([fine, coarse, fine * (np.abs(z) == FARTHEST).any(0)], 1)
