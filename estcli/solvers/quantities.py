"""What the form of a reported quantity shows of it, whatever the data are."""

from __future__ import annotations

import numpy as np

from estcli.graph.analysis.affine import affine_slopes
from estcli.graph.expr import Array, Expr
from estcli.graph.program import Program, evaluate
from estcli.inference.target import support_box
from estcli.model.model import Model


def range_of(quantity: Expr, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Bounds on each entry over the unknowns' legal values. A one-sided interval runs to one of them."""
    ((least, most),) = Program(quantity).bounds(*_legal_box(model))
    return np.where(np.isnan(least), -np.inf, least), np.where(np.isnan(most), np.inf, most)


def _legal_box(model: Model) -> tuple[dict[str, Array], dict[str, Array]]:
    """The supports, narrowed where a parameter bounds one unknown alone, as an sd does."""
    low, high = support_box(model.unknowns)
    margins = [margin for x in model.variables for margin in x.distribution.margins()]
    for x in (x for x in model.unknowns if not x.shape):
        slopes = affine_slopes([margin for margin in margins if margin.names == {x.name}], x.name)
        for margin in filter(slopes.__contains__, margins):
            slope = np.broadcast_to(slopes[margin].value, margin.shape)
            root = np.asarray(0.0 - evaluate(margin, {x.name: 0}) / slope)
            low[x.name], high[x.name] = (
                root[slope > 0].max(initial=low[x.name]),
                root[slope < 0].min(initial=high[x.name]),
            )
    return low, high
