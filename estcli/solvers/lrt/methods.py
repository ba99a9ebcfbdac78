"""The one place that chooses how the law of the statistic is found."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from estcli.errors import NotConverged
from estcli.formula.expr import Expr
from estcli.formula.structure import degree
from estcli.model.model import Model
from estcli.solvers.lrt.exact.gaussian import gaussian_detector
from estcli.solvers.lrt.exact.independent import independent_detector
from estcli.solvers.lrt.law import Chance, Detector
from estcli.solvers.lrt.structure.draws import independent_draws


def detectors(models: Sequence[Model], statistic: Expr | None, seed: int) -> Iterator[Detector]:
    """The methods that fit, best first, for log L or the statistic given."""

    def with_area(detector: Detector) -> Detector:
        def area() -> Chance:
            with suppress(NotConverged):
                if detector.area is not None:
                    return detector.area()
            from estcli.solvers.lrt.sampling.detector import sampled_area

            return sampled_area(models, statistic, seed)

        return detector._replace(area=area)

    with suppress(NotConverged):
        if detector := exact_detector(models, statistic):
            yield with_area(detector)

    from estcli.solvers.lrt.exact.outcomes import listed_detector
    from estcli.solvers.lrt.sampling.detector import sampled_detector

    if detector := listed_detector(models, statistic):
        yield detector
    if detector := sampled_detector(models, statistic, seed):
        yield detector


def exact_detector(models: Sequence[Model], statistic: Expr | None) -> Detector | None:
    is_alone = models[0].draw_count == 1 and not models[0].observed[0].distribution.event_shape
    is_linear = statistic is None or degree(statistic, statistic.names) <= 1
    if is_linear and not is_alone and (detector := gaussian_detector(models, statistic)):
        return detector
    if draws := independent_draws(models, statistic):
        return independent_detector(draws, statistic is None, is_alone)
    if statistic is None:
        return gaussian_detector(models, None)

    from estcli.solvers.lrt.exact.compound import compound_detector

    detector = compound_detector(models, statistic, lambda part: exact_detector(models, part))
    return detector or gaussian_detector(models, statistic)
