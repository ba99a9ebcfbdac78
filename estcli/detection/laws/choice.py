"""The one place that chooses how the law of a statistic is found, where no data set needs a fit or an integral."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from estcli.detection.laws.base import Attempts, Chance, Detector, Law, Sampling, first_answer
from estcli.detection.observed import has_counts, log_ratio_expression
from estcli.errors import NotConverged
from estcli.graph.expr import Expr
from estcli.graph.structure import degree
from estcli.method import joined
from estcli.model.model import Model

if TYPE_CHECKING:
    from estcli.detection.laws.conditioning.choice import Conditioned
    from estcli.detection.laws.conditioning.statistic import Statistic


def detector_methods(models: Sequence[Model], statistic: Expr | None, sampling: Sampling) -> Attempts[Detector]:
    """For log L between simple hypotheses, or for the statistic given, with all that isn't observed drawn afresh."""
    is_hidden = any(model.unknowns or model.latent for model in models)
    if any(y.distribution.support.atoms for y in models[0].observed):  # it is a formula of the values before clipping
        is_hidden, statistic = True, log_ratio_expression(models) if statistic is None else statistic

    def area_methods(detector: Detector) -> Attempts[Chance]:
        if detector.area:
            yield detector.area
        from estcli.detection.laws.sampled import sampled_area

        yield partial(sampled_area, models, statistic, sampling)

    def with_area(found: Detector | None) -> Detector | None:
        if found is None or len(models) == 1:
            return found and found._replace(laws=found.laws[:1], area=None)
        return found._replace(area=lambda: first_answer(area_methods(found)))

    if not is_hidden:
        yield lambda: with_area(exact_detector([models[0], models[-1]], statistic))
    if statistic is None:
        yield partial(_given_ancillaries, models, sampling)
        each = None
    else:
        each = None if has_counts(models[0]) else _Reduced.of(models, statistic, sampling)
    if each:
        yield each.exact
    from estcli.detection.laws.listed import listed_detector
    from estcli.detection.laws.sampled import sampled_detector

    if not is_hidden:
        yield lambda: with_area(listed_detector([models[0], models[-1]], statistic))
    if each:
        yield each.partly_exact
    yield each.sampled if each else partial(sampled_detector, models, statistic, sampling)


def exact_detector(models: Sequence[Model], statistic: Expr | None) -> Detector | None:
    """For two models in which every variable is observed."""
    from estcli.detection.laws.draws import independent_draws
    from estcli.detection.laws.gaussian import gaussian_detector
    from estcli.detection.laws.independent import independent_detector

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


def _given_ancillaries(models: Sequence[Model], sampling: Sampling) -> Detector | None:
    from estcli.detection.laws.conditioning.ancillary import ancillaries, normal_ratios
    from estcli.detection.laws.conditioning.mixture import mixture_detector

    given = ancillaries(models)
    if not given or has_counts(models[0]):
        return None
    ratios = normal_ratios(models, given)
    if ratios:
        return _Reduced(ratios, sampling).exact()
    from estcli.detection.laws.sampled import sampled_area

    found = mixture_detector(models, None, given, exact_detector)
    return found and found._replace(area=partial(sampled_area, models, None, sampling))


class _Reduced:
    """A statistic under each hypothesis, on the fewest variables that give it its law. Each has its own method."""

    def __init__(self, statistics: Sequence[Statistic], sampling: Sampling) -> None:
        from estcli.detection.laws.conditioning.reduction import reduced

        self.statistics, self.sampling = [reduced(statistic) for statistic in statistics], sampling
        self.found: list[Conditioned | None] = [None] * len(statistics)

    @staticmethod
    def of(models: Sequence[Model], formula: Expr, sampling: Sampling) -> _Reduced:
        from estcli.detection.laws.conditioning.statistic import Statistic

        return _Reduced([Statistic.of(model.variables, formula) for model in models], sampling)

    def exact(self) -> Detector | None:
        from estcli.detection.laws.conditioning.choice import conditioned

        for hypothesis, statistic in enumerate(self.statistics):
            with suppress(NotConverged):
                self.found[hypothesis] = conditioned(statistic, exact_detector)
        return self._detector(self.found) if all(self.found) else None

    def partly_exact(self) -> Detector | None:
        """Where two exact laws fell short together, the null's may yet give the threshold."""
        found = [*self.found[:-1], None] if all(self.found) else self.found
        return self._detector(found) if any(found) else None

    def sampled(self) -> Detector | None:
        return self._detector([None] * len(self.statistics))

    def _detector(self, found: Sequence[Conditioned | None]) -> Detector | None:
        laws: list[Law] = []
        methods = []
        for statistic, exact in zip(self.statistics, found, strict=True):
            if exact:
                laws.append(exact.law)
                methods.append(exact.method)
                continue
            from estcli.detection.laws.sampled import SAMPLING, drawable, sampled_law

            if drawable([statistic.as_model()]) is None:
                return None
            laws.append(sampled_law(statistic.as_model(), statistic.formula, self.sampling, *laws))
            methods.append(SAMPLING)
        return Detector(joined("; ", methods), laws, partial(self._area, found) if len(laws) == 2 else None)

    def _area(self, found: Sequence[Conditioned | None]) -> Chance:
        from estcli.detection.laws.conditioning.choice import exact_area

        if area := found[0] and found[1] and exact_area(found[0], found[1]):
            return area
        from estcli.detection.laws.sampled import area_of_draws

        return area_of_draws(
            [(statistic.as_model(), statistic.formula) for statistic in self.statistics], self.sampling
        )
