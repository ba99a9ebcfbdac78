"""The information of normal data: m' C^-1 m' + tr(C^-1 C' C^-1 C') / 2, for their mean m and covariance C.

That is the formula of Slepian and Bangs (Kay, "Estimation Theory", 1993, section 3.9). A prime is a derivative.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from estcli.graph.arrays import concatenate
from estcli.graph.derivatives import directional, gradient
from estcli.graph.expr import Expr, constant
from estcli.graph.structure import degree, split_guards, substitute
from estcli.inference.fisher.scores import Information
from estcli.inference.gaussian import law as normal_law
from estcli.inference.gaussian.recognize import affine_form
from estcli.inference.target import Variable, prior_target
from estcli.inference.transforms import Layout
from estcli.method import Method
from estcli.numerics.precision import EPSILON

NORMAL = Method("closed form for normal data", "Their information needs only the slopes of the mean and covariance.")


def of_one(y: Variable, step: Expr) -> Information | None:
    """For a normal variable that uses no other."""
    law = y.distribution.gaussian() if y.distribution.names <= step.names else None
    if law is None:
        return None
    matrix = normal_law.information(law, y.shape, Layout([step]), {step.name: np.zeros(step.shape)})
    return Information(matrix, np.zeros(matrix.shape), NORMAL)


def of_joint(variables: Sequence[Variable], latent: Collection[str], step: Expr) -> Information | None:
    """For few enough values whose joint log density is quadratic, as in a mixed model or a linear chain.

    Its gradient is b - P v, so the values v have the precision P and the mean P^-1 b. The data's own precision is
    Q = W' P W, where W y holds the data y and the latent values' regression on them, and Q' = W' P' W.
    """
    layout = Layout([x.symbol for x in sorted(variables, key=lambda x: x.name not in latent)])
    if layout.size > normal_law.MOST_CORRELATED or any(x.distribution.support.is_discrete for x in variables):
        return None
    log_density, margins = split_guards(prior_target(variables).log_value)
    if degree(log_density, layout.slices) != 2 or not all(margin.names <= step.names for margin in margins):
        return None
    slope, origin = concatenate(gradient(log_density, layout.symbols)), {step.name: np.zeros(step.shape)}
    linear, slopes = affine_form(substitute(slope, origin), layout)
    precision, hidden = -slopes, sum(x.symbol.size for x in variables if x.name in latent)
    regression = -np.linalg.solve(precision[:hidden, :hidden], precision[:hidden, hidden:])
    try:
        root = np.linalg.cholesky(precision[hidden:, hidden:] + precision[hidden:, :hidden] @ regression)
    except np.linalg.LinAlgError:  # rounding has swamped it
        return None
    white = np.linalg.inv(root).T
    white = np.vstack([regression @ white, white])  # W times a root of the data's covariance
    mean = white @ (linear @ white)
    mean[:hidden] += np.linalg.solve(precision[:hidden, :hidden], linear[:hidden])

    of_means, of_spreads, sizes, sds = [], [], [], np.linalg.norm(white, axis=1)
    for unit in np.eye(step.size):
        change = substitute(directional(slope, [step], [constant(unit)]), origin)
        offset, slopes = affine_form(change, layout)
        of_means.append((offset + mean @ slopes) @ white)
        of_spreads.append(np.ravel(white.T @ slopes @ white) if slopes.any() else np.zeros(root.size))
        sizes.append((np.abs(offset) + (np.abs(mean) + sds) @ np.abs(slopes)) @ sds)  # were nothing to cancel
    matrix = np.inner(of_means, of_means) + np.inner(of_spreads, of_spreads) / 2
    scale, lost = np.sqrt(np.diag(matrix)), np.square(sds) @ np.diag(precision)  # by which Q is smaller than its terms
    error = np.outer(scale, np.array(sizes) + lost * scale)
    return Information(matrix, 4 * EPSILON * (error + error.T), NORMAL)
