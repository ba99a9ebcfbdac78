"""The law of any statistic of any data, by sampling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from estcli.detection.laws.base import ROUNDING, Chance, Detector, Law, Split
from estcli.detection.laws.splitting import Splitting
from estcli.detection.laws.tables import IMPORTANCE_SAMPLING, NO_EXACT_METHOD, Samples, area_between
from estcli.detection.laws.tilting import Tilting, can_tilt
from estcli.detection.observed import log_density_of
from estcli.errors import NotConverged
from estcli.graph.expr import Expr, variable
from estcli.graph.program import Program
from estcli.method import Method
from estcli.model.model import Model

TailMethod = Callable[[int, float], tuple[Chance, Chance]]  # the side and t -> P(S = t), and the tail beyond

WORK = 16_000_000  # numbers drawn under each hypothesis
MOST_DRAWS, FEWEST_DRAWS = 500_000, 1000
BATCH = 1 << 20
ENOUGH = 0.06  # a relative error, of three standard errors, past which a tail is sampled on its own


def drawable(models: Sequence[Model]) -> list[Model] | None:
    """The models with every repeat that `counts` stands for as an entry of its own. None if they have no such form."""
    seen = models[0].observation or {}
    counted = {name: own.counts for name, own in seen.items() if own.counts is not None}
    laws = [(y.name, y.distribution) for model in models for y in model.observed]
    if any(law.names & counted.keys() or (name in counted and law.shape != law.event_shape) for name, law in laws):
        return None
    if sum(counts.sum() for counts in counted.values()) > WORK / FEWEST_DRAWS:
        return None

    def expanded(model: Model) -> Model:
        observed = tuple(
            replace(y, symbol=variable(y.name, (int(counted[y.name].sum()), *y.distribution.event_shape)))
            if y.name in counted
            else y
            for y in model.observed
        )
        return replace(model, observed=observed, observation=None)

    return [expanded(model) for model in models]


def affordable(model: Model, work: float = WORK) -> int:
    return min(MOST_DRAWS, int(work) // sum(y.symbol.size for y in model.observed))


def simulated(model: Model, outputs: Sequence[Expr], count: int, rng: np.random.Generator) -> np.ndarray:
    """[output, draw], with NaN as -inf."""
    program = Program(*outputs, over=[y.symbol for y in model.observed])
    step = max(1, affordable(model, BATCH))
    found = np.concatenate(
        [program(model.simulate(rng, min(step, count - start))) for start in range(0, count, step)], 1
    )
    return np.where(np.isnan(found), -np.inf, found)


def pilot_law(model: Model, statistic: Expr) -> Samples:
    """The law, roughly."""
    return Samples(simulated(model, [statistic], max(50, min(1000, affordable(model))), np.random.default_rng(0))[0])


def _samples(models: Sequence[Model], statistic: Expr, is_ratio: bool, count: int, seed: int) -> list[Samples]:
    """For log L, the draws under both hypotheses serve each, weighted by its density over their mixture's."""
    rng = np.random.default_rng(seed)
    drawn = [simulated(model, [statistic], count, rng)[0] for model in models]
    pooled = np.concatenate(drawn)
    size = float(np.median(np.abs(np.nan_to_num(pooled[:: count // 100], posinf=0, neginf=0))))
    resolution = 64 * ROUNDING * (size + 4 * is_ratio * models[0].draw_count)
    if not is_ratio:
        return [Samples(own, None, resolution) for own in drawn]
    pooled.sort()
    return [Samples(pooled, -np.logaddexp(0, sign * pooled), resolution) for sign in (1, -1)]


def _prepared(models: Sequence[Model], statistic: Expr | None) -> tuple[list[Model], Expr] | None:
    expanded = drawable(models)
    if expanded is None or affordable(expanded[0]) < FEWEST_DRAWS:
        return None
    return expanded, log_density_of(expanded[1]) - log_density_of(expanded[0]) if statistic is None else statistic


def sampled_detector(models: Sequence[Model], statistic: Expr | None, seed: int) -> Detector | None:
    if (prepared := _prepared(models, statistic)) is None:
        return None
    samples = _samples(*prepared, statistic is None, affordable(prepared[0][0]), seed)
    # A tilted law has no mass where log L is infinite.
    can_be_tilted = (
        statistic is None and can_tilt(prepared[0]) and all(np.isfinite(own.values).all() for own in samples)
    )
    tilting = Tilting(prepared[0], samples[0].resolution, seed) if can_be_tilted else None
    laws = [
        SampledLaw(samples[h], partial(tilting.chances, h) if tilting else None, model, prepared[1], seed)
        for h, model in enumerate(prepared[0])
    ]
    method = (
        IMPORTANCE_SAMPLING if statistic is None else Method("sampling, with splitting in the tails", NO_EXACT_METHOD)
    )
    return Detector(method, laws, area=lambda: area_between(*samples))


def sampled_area(models: Sequence[Model], statistic: Expr | None, seed: int) -> Chance:
    if (prepared := _prepared(models, statistic)) is None:
        raise NotConverged("No exact method fits, and drawing the data costs too much.")
    count = max(FEWEST_DRAWS, affordable(prepared[0][0]) // 4)
    return area_between(*_samples(*prepared, statistic is None, count, seed))


class SampledLaw(Law):
    """The samples, and where too few of them reach a tail, tilted ones or else splitting."""

    def __init__(self, samples: Samples, tilted: TailMethod | None, model: Model, statistic: Expr, seed: int) -> None:
        self.samples, self.tilted = samples, tilted
        self.centre, self.spread, self.resolution = samples.centre, samples.spread, samples.resolution
        self.has_atoms = bool((np.diff(samples.values) <= self.resolution).mean() > 1e-3)
        rng = np.random.default_rng([seed, 1])
        self.splittings = {side: Splitting(model, side * statistic, self.resolution, rng) for side in (1, -1)}

    def split(self, t: float) -> Split:
        split, side = self.samples.split(t), 1 if t >= self.centre else -1
        # Splitting costs more than tilted samples and is seldom much better, so it is asked for less.
        for method, enough in ((self.tilted, ENOUGH), (self._climbed, ENOUGH * (4 if self.tilted else 1))):
            tail = split.above if side > 0 else split.below
            if method is None or tail.relative_error <= enough or np.isinf(t):
                continue
            at, beyond = method(side, t)
            if (beyond.relative_error, beyond.log_error) < (tail.relative_error, tail.log_error):
                split = Split.of_tail(at, beyond, side, self.has_atoms)
        return split

    def _climbed(self, side: int, t: float) -> tuple[Chance, Chance]:
        return self.splittings[side].chances(side * t)

    def atom_near(self, t: float, low: float, high: float) -> float | None:
        side = 1 if t >= self.centre else -1
        atoms = [self.samples.atom_near(t, low, high)]
        if (atom := self.splittings[side].atom_near(side * t, *sorted([side * low, side * high]))) is not None:
            atoms.append(side * atom)
        return min((atom for atom in atoms if atom is not None), key=lambda atom: abs(atom - t), default=None)
