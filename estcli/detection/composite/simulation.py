"""The law of a composite test's statistic, from as many draws as its accuracy needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from estcli.detection.composite.proposals import Drawn, Mixture, draw_from_both
from estcli.detection.composite.scorer import RESOLUTION, Scorer
from estcli.detection.laws.base import Chance, Detector, Law, Seen, first_answer
from estcli.detection.laws.choice import detector_methods
from estcli.detection.laws.sampled import affordable, drawable, sampled_area, simulated
from estcli.detection.laws.tables import NO_EXACT_METHOD, STANDARD_ERRORS, Samples, UpperSamples, tables_detector
from estcli.detection.m_ary.counting import pooled_confusion
from estcli.detection.m_ary.decision import Confusion
from estcli.detection.rules import Rule
from estcli.detection.thresholds import find_threshold
from estcli.graph.expr import Expr
from estcli.method import Method, joined
from estcli.model.model import Model

PILOT_DRAWS = 160  # enough to learn what scoring costs
FIRST_DRAWS, TUNED_DRAWS = 8000, 20_000  # from which the mixture is tuned, and its gain is learnt
MODEST_DRAWS, MOST_DRAWS = 60_000, 400_000  # for a small probability, and for a large one
PLAIN_DRAWS = 200_000  # under each hypothesis, with no weights
LARGE, LARGE_ERROR, SMALL_ERROR = 0.045, 0.0095, 0.03  # relative standard errors, above and below a probability


def ratio_detector(scorer: Scorer, rule: Rule, seen: Seen | None) -> Detector:
    def levels(detector: Detector) -> list[float]:
        return [find_threshold(rule, detector).t, *([seen.value] if seen else [])]

    mixture = scorer.null and Mixture(scorer, scorer.null)
    draw = mixture.draw if mixture else partial(draw_from_both, scorer)
    if mixture:
        mixture.aim(lambda drawn: levels(_detector(drawn)))
    else:
        draw(PILOT_DRAWS)
    drawn = draw(int(min(FIRST_DRAWS, scorer.largest_batch, scorer.most_draws)))
    while True:
        detector, count = _detector(drawn), len(drawn.log_ratios)
        wanted = levels(detector)
        tails = _tails(detector, *wanted)
        needed = max(_draws_needed(tail, count) for tail in tails)
        if count >= min(needed, scorer.most_draws / 2):
            return detector
        more = min(1.05 * needed + FIRST_DRAWS / 4, scorer.most_draws) - count
        if mixture and count <= FIRST_DRAWS:
            mixture.tune({level: _goal(tail) for level, tail in zip(wanted, tails, strict=True)})
            more = min(more, TUNED_DRAWS)
        drawn = drawn.joined(draw(int(min(more, scorer.largest_batch))))


def _goal(tail: Chance) -> float:
    return LARGE_ERROR if tail.value > LARGE else SMALL_ERROR


def _detector(drawn: Drawn) -> Detector:
    null, *others = drawn.log_weights
    laws = [
        UpperSamples(drawn.log_ratios, null, RESOLUTION),
        *(Samples(drawn.log_ratios, own, RESOLUTION) for own in others),
    ]
    return tables_detector(Method(f"importance sampling, {len(drawn.log_ratios):,} draws", NO_EXACT_METHOD), laws)


def _tails(detector: Detector, threshold: float, *seen: float) -> list[Chance]:
    """The probabilities that will be reported."""
    tails = [detector.null.split(level).says_second(1) for level in (threshold, *seen)]
    for split in (law.split(threshold) for law in detector.laws[1:]):
        tails += [split.says_first(), split.says_second(1)]
    return tails


def _draws_needed(tail: Chance, count: int) -> float:
    """For a large probability's standard error to reach its mark, or for a small one's to do so at a modest cost."""
    error = tail.relative_error / STANDARD_ERRORS
    if tail.value > LARGE:
        return min(count * (error / LARGE_ERROR) ** 2, MOST_DRAWS)
    return min(count * (error / SMALL_ERROR) ** 2, MODEST_DRAWS) if error < 1 else 0


def own_detector(sources: Sequence[Model], statistic: Expr, seed: int) -> Detector | None:
    """The user's statistic needs no scores. A hypothesis with nothing free has the methods of a simple test."""
    laws: list[Law] = []
    methods, rng = [], np.random.default_rng(seed)
    for model in sources:
        if model.unknowns and (expanded := drawable([model])) and affordable(expanded[0]) >= MODEST_DRAWS:
            laws.append(Samples(simulated(expanded[0], [statistic], PLAIN_DRAWS, rng)[0]))
            methods.append(Method("sampling over the prior", NO_EXACT_METHOD))
        elif not model.unknowns:
            simple = first_answer(detector_methods([model, model], statistic, seed))
            laws.append(simple.null)
            methods.append(simple.method)
        else:
            return None
    area = partial(sampled_area, sources, statistic, seed) if len(sources) == 2 else None
    return Detector(joined("; ", methods), laws, area)


def sampled_confusion(scorer: Scorer, rule: Rule) -> Confusion:
    def batches() -> Iterator[np.ndarray]:
        count, step = 0, PILOT_DRAWS
        while step > 0 and count * len(scorer.scores) < scorer.most_draws:
            yield from (scorer.of_draws(own.model.simulate(scorer.rng, step))[0] for own in scorer.scores)
            count += step
            step = min(3 * count, scorer.largest_batch, PLAIN_DRAWS - count)

    return pooled_confusion(rule, batches())
