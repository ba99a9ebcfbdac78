"""The law of a composite test's statistic, by importance sampling.

Draws come from a mixture that has each law of interest as a part, and count by that law's density over the mixture's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from estcli.errors import NotConverged
from estcli.formula.expr import Expr
from estcli.formula.program import Program
from estcli.inference.maxima import Point
from estcli.inference.space import Layout
from estcli.model.model import Model
from estcli.solvers.lrt.composite.scores import Data, Score, log_ratios
from estcli.solvers.lrt.law import Chance, Detector, Law, Seen
from estcli.solvers.lrt.methods import detectors
from estcli.solvers.lrt.observed import log_density_of
from estcli.solvers.lrt.rules import Rule, find_cut
from estcli.solvers.lrt.sampled import affordable, drawable, simulated
from estcli.solvers.lrt.several.counting import pooled_confusion
from estcli.solvers.lrt.several.decision import Confusion
from estcli.solvers.lrt.weighted import STANDARD_ERRORS, Samples, area_between

WORK = 4e8  # numbers computed in scoring
FEWEST_DRAWS, MOST_DRAWS, ROUND = 30_000, 400_000, 12_000
RESOLUTION = 1e-8  # log ratios this close are equal, up to the accuracy of the scores
LARGE, LARGE_ERROR, SMALL_ERROR = 0.04, 0.0095, 0.03  # relative standard errors, above and below a probability
CENTRES, CLIMB_DRAWS, CLIMB_SHARE, MOST_CLIMBS = 24, 1500, 0.05, 40


class Scorer:
    """Scores drawn data under every hypothesis. Discrete data repeat, and each distinct set is scored once."""

    def __init__(self, scores: Sequence[Score], models: Sequence[Model]) -> None:
        self.scores = [replace(own, model=model) for own, model in zip(scores, models, strict=True)]
        self.layout = Layout([y.symbol for y in models[0].observed])
        self.is_discrete = all(y.distribution.support.is_discrete for y in models[0].observed)
        self.affordable = int(min(WORK / sum(own.work for own in self.scores), MOST_DRAWS))

    def __call__(self, data: Data) -> tuple[np.ndarray, Point]:
        """[hypothesis, draw], and the last hypothesis's maximisers."""
        table, places = self.layout.pack(data), slice(None)
        if self.is_discrete:
            table, places = np.unique(table, axis=0, return_inverse=True)
        score = Score.each if self.is_discrete else Score.roughly_each  # Ties need every digit.
        logs, points = zip(*(score(own, self.layout.split(table)) for own in self.scores), strict=True)
        if np.isnan(logs).any():
            raise NotConverged("The ratio of some possible data couldn't be found to a known accuracy.")
        return np.array(logs)[:, places], {name: own[places] for name, own in points[-1].items()}


def ratio_detector(
    scores: Sequence[Score], sources: Sequence[Model], rule: Rule, seen: Seen | None, seed: int
) -> Detector | None:
    """None if the draws would cost too much."""
    models = drawable([*(own.model for own in scores), *sources])
    if models is None or (scorer := Scorer(scores, models[:2])).affordable < FEWEST_DRAWS:
        return None
    rng = np.random.default_rng(seed)

    def levels(detector: Detector) -> list[float]:
        return [find_cut(rule, detector).t, *([seen.value] if seen else [])]

    draw = _tilted(scorer, models[2], levels, rng) if scores[0].is_maximised else _pooled(scorer, models[2:], rng)
    drawn = draw(ROUND)
    while True:
        detector = _detector(drawn)
        threshold, *others = levels(detector)
        splits = [
            *map(detector.null.split, (threshold, *others)),
            (detector.alternative or detector.null).split(threshold),
        ]
        tails = [tail for split in splits for tail in (split.says_first(), split.says_second(1))]
        missing = max(_draws_needed(tail, drawn.shape[1], scorer.affordable) for tail in tails) - drawn.shape[1]
        if missing <= 0:
            return detector
        drawn = np.concatenate([drawn, draw(int(np.clip(1.1 * missing, ROUND / 4, ROUND * 8)))], 1)


def _detector(drawn: np.ndarray) -> Detector:
    """From a row of log ratios, and a row of log weights for each law."""
    laws = [Samples(drawn[0], log_weights, RESOLUTION) for log_weights in drawn[1:]]
    area = (lambda: area_between(*laws)) if len(laws) == 2 else None
    return Detector(f"importance sampling, {drawn.shape[1]:,} draws", *laws, area=area)


def _draws_needed(tail: Chance, count: int, affordable: int) -> float:
    """For a large probability's standard error to reach its mark, or for a small one's to do so at a modest cost."""
    error = tail.relative_error / STANDARD_ERRORS
    if tail.value > LARGE:
        return min(count * (error / LARGE_ERROR) ** 2, MOST_DRAWS)
    return min(count * (error / SMALL_ERROR) ** 2, affordable / 4) if error < 1 else 0


def _pooled(scorer: Scorer, sources: Sequence[Model], rng: np.random.Generator) -> Callable[[int], np.ndarray]:
    """Half from each hypothesis with its prior. The Bayes factor is the ratio of their densities."""

    def draw(count: int) -> np.ndarray:
        ratios = np.concatenate([log_ratios(*scorer(model.simulate(rng, count // 2))[0]) for model in sources])
        return np.array([ratios, -np.logaddexp(0, ratios), -np.logaddexp(0, -ratios)])

    return draw


def _tilted(
    scorer: Scorer, null: Model, levels: Callable[[Detector], list[float]], rng: np.random.Generator
) -> Callable[[int], np.ndarray]:
    """A quarter from H0 at its fit, and the rest from H1 at the fits of data that reached the levels of interest.

    Those fits are found by the cross-entropy method: each round draws from the fits of the last one's upper tail.
    """
    alternative = scorer.scores[1].model
    null_density, density = (
        Program(log_density_of(null)),
        Program(alternative.log_likelihood(of_new_data=True).log_value),
    )

    def drawn_at(centres: Point, count: int) -> tuple[np.ndarray, Point]:
        size = len(next(iter(centres.values()), ()))
        copies = 3 * count // 4 // size if size else 0
        data = null.simulate(rng, count - size * copies)
        if size:
            more = alternative.simulate(
                rng, size * copies, {x: np.repeat(own, copies, 0) for x, own in centres.items()}
            )
            data = {name: np.concatenate([own, more[name]]) for name, own in data.items()}
        logs, points = scorer(data)
        log_weights = np.zeros(logs.shape[1])
        if size:
            each = density({name: own[:, None] for name, own in data.items()} | dict(centres))[0]
            log_odds = np.logaddexp.reduce(np.fmax(each, -np.inf), 1) + np.log(copies / (len(each) - size * copies))
            log_weights = np.nan_to_num(-np.logaddexp(0, log_odds - null_density(data)[0]), nan=-np.inf, neginf=-np.inf)
        return np.array([log_ratios(*logs), log_weights]), points

    found: dict[int, Point] = {}
    centres: Point = {}
    for _ in range(MOST_CLIMBS if alternative.unknowns else 0):
        drawn, points = drawn_at(centres, 2 * CLIMB_DRAWS)
        ratios, is_usable = drawn[0], np.isfinite(drawn).all(0)
        if not is_usable.any():
            break
        reach, wanted = np.quantile(ratios[is_usable], 1 - CLIMB_SHARE), levels(_detector(drawn))
        for i, level in enumerate([*wanted, np.inf]):
            rows = np.flatnonzero(is_usable & (ratios >= min(level, reach)))
            weights = np.exp(drawn[1, rows] - drawn[1, rows].max())
            chosen = rng.choice(rows, CENTRES, p=weights / weights.sum())
            centres = {name: own[chosen] for name, own in points.items()}
            if i not in found and level <= reach:
                found[i] = centres
        if len(found) == len(wanted):
            break
    parts = [*found.values(), *([centres] if len(found) < 2 else [])]
    centres = {name: np.concatenate([part[name] for part in parts]) for name in centres}
    return lambda count: drawn_at(centres, count)[0]


def own_detector(sources: Sequence[Model], statistic: Expr, seed: int) -> Detector | None:
    """The user's statistic needs no scores. A hypothesis with nothing free has the methods of a simple test."""
    laws: list[Law] = []
    methods, rng = [], np.random.default_rng(seed)
    for model in sources:
        if model.unknowns and (expanded := drawable([model])) and affordable(expanded[0]) >= FEWEST_DRAWS:
            count = max(affordable(expanded[0]), MOST_DRAWS // 2)
            laws.append(Samples(simulated(expanded[0], [statistic], count, rng)[0]))
            methods.append("sampling over the prior")
        elif not model.unknowns and (simple := next(detectors([model, model], statistic, 0.0, seed), None)):
            laws.append(simple.null)
            methods.append(simple.method)
        else:
            return None
    return Detector("; ".join(dict.fromkeys(methods)), *laws)


def confusion(scores: Sequence[Score], rule: Rule, seed: int) -> Confusion | None:
    models = drawable([own.model for own in scores])
    if models is None or (scorer := Scorer(scores, models)).affordable < FEWEST_DRAWS:
        return None
    rng, count = np.random.default_rng(seed), max(scorer.affordable, MOST_DRAWS // 2) // len(models)
    return pooled_confusion(rule, (scorer(model.simulate(rng, count))[0] for model in models))
