"""The one place that chooses how the error rates of simple hypotheses are found."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from estcli.detection.laws.base import Attempts, Chance, Detector, Sampling, first_answer
from estcli.detection.laws.draws import independent_draws
from estcli.detection.laws.gaussian import gaussian_detector
from estcli.detection.laws.independent import independent_detector
from estcli.graph.expr import Expr
from estcli.graph.structure import degree
from estcli.model.model import Model


def detector_methods(models: Sequence[Model], statistic: Expr | None, sampling: Sampling) -> Attempts[Detector]:
    """For log L, or the statistic given."""

    def area_methods(detector: Detector) -> Attempts[Chance]:
        if detector.area:
            yield detector.area
        from estcli.detection.laws.sampled import sampled_area

        yield partial(sampled_area, models, statistic, sampling)

    def exact() -> Detector | None:
        found = exact_detector(models, statistic)
        return found and found._replace(area=lambda: first_answer(area_methods(found)))

    yield exact
    from estcli.detection.laws.listed import listed_detector
    from estcli.detection.laws.sampled import sampled_detector

    yield partial(listed_detector, models, statistic)
    yield partial(sampled_detector, models, statistic, sampling)


def exact_detector(models: Sequence[Model], statistic: Expr | None) -> Detector | None:
    is_alone = models[0].draw_count == 1 and not models[0].observed[0].distribution.event_shape
    is_linear = statistic is None or degree(statistic, statistic.names) <= 1
    if is_linear and not is_alone and (detector := gaussian_detector(models, statistic)):
        return detector
    draws = independent_draws(models, statistic)
    if draws:
        return independent_detector(draws, statistic is None, is_alone)
    if statistic is None:
        return gaussian_detector(models, None)

    from estcli.detection.laws.transformed import compound_detector

    detector = compound_detector(models, statistic, lambda part: exact_detector(models, part))
    return detector or gaussian_detector(models, statistic)
