"""With one observed number, a composite test is as exact as a simple one: its ratio is a function of that number."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.distributions.support import union
from estcli.formula.expr import Expr
from estcli.formula.program import Program
from estcli.inference.target import support_box
from estcli.model.model import Model
from estcli.solvers.lrt.axes.domain import Domain
from estcli.solvers.lrt.composite.scores import Score, log_ratios
from estcli.solvers.lrt.exact.one_number import one_number_detector
from estcli.solvers.lrt.law import Detector

ACCURACY = 1e-10  # of a score
DEPTHS = (800.0, 120.0, 45.0)
PILOT = 400


def scored_number_detector(
    scores: Sequence[Score], sources: Sequence[Model], statistic: Expr | None
) -> Detector | None:
    """Error rates refer to the `sources`: each hypothesis with its prior, or H0 alone at its fit."""
    y, most_free = sources[0].observed[0], 2 if scores[0].is_maximised else 1
    if sources[0].draw_count != 1 or y.symbol.size != 1 or max(own.dimension for own in scores) > most_free:
        return None
    if (domain := _domain([own.model for own in scores], sources)) is None:
        return None
    null = Score(sources[0], False, scores[0].options)

    def curves(values: np.ndarray) -> list[np.ndarray]:
        data = {y.name: values.reshape(-1, *y.shape)}
        logs = [own.each(data)[0] for own in scores]
        first = log_ratios(*logs) if statistic is None else Program(statistic)(data)[0]
        return [first, *(null.each(data)[:1] if scores[0].is_maximised else logs)]

    return one_number_detector(y.name, domain, curves, DEPTHS, statistic is None, ACCURACY)


def _domain(models: Sequence[Model], sources: Sequence[Model]) -> Domain | None:
    """Where the number may lie for any value of the unknowns. None if its lattice or table moves with them."""
    y = models[0].observed[0]
    support = union([model.observed[0].distribution.support for model in models])
    if any(x.names for x in support.placing):
        return None
    boxes = [support_box(model.unknowns + model.observed) for model in (*models, *sources)]
    ends = [float(np.ravel(end[y.name])[0]) for box in boxes for end in box]
    rng = np.random.default_rng(0)
    drawn = [model.simulate(rng, PILOT)[y.name] for model in sources]
    anchors = [x for own in drawn for x in np.nanquantile(own, [0.02, 0.5, 0.98], method="nearest")]
    anchors += [float(seen.values.flat[0]) for seen in (models[0].observation or {}).values()]
    step, origin = (None if x is None else float(np.ravel(x.value)[0]) for x in (support.step, support.origin))
    values = None if support.values is None else support.listed(len(support.values))
    return Domain(min(ends), max(ends), step, values, y.labels, np.unique(anchors + ends), origin or 0.0)
