"""Sampling a density: by importance where the weights allow it, and otherwise by Markov chains."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from estcli.errors import NotConverged
from estcli.inference.montecarlo.density import Density, Modes
from estcli.inference.montecarlo.draws import MOST_NUMBERS, Draws, draw_until
from estcli.inference.montecarlo.hmc import CHAINS, Chains
from estcli.inference.montecarlo.population import EVEN_WEIGHT, NEGLIGIBLE, Proposal, adapt, typical_efficiency
from estcli.method import Method
from estcli.numerics.diagnostics import pareto_k

DEFAULT_TOLERANCE = 0.01  # a standard error, in sd
LEAST_EFFICIENCY = 0.05  # of importance sampling, below which chains are the quicker way
WORST_K = 0.6  # of the weights' tail. Their variance is finite below 0.5, and errors stop falling near 0.7
LEAST_WORK = 2e8  # elementwise operations: where draws are this cheap, more are taken than the tolerance needs
PART_WORK = 100  # of a Student part's density at one draw
BATCH_NUMBERS = 1e6  # in the table of each draw under each part
REFITS = 6  # of a proposal whose weights were too uneven, each to the draws that showed it
WORTH_REFITTING = 0.15  # its efficiency
ACCEPTANCES = (0.85, 0.95, 0.99)  # each is tried when the one before gave divergences, or chains that disagree
LEAST_ITERATIONS = 120  # of each chain
CHAIN_WORK = 3.5e10  # elementwise operations, at the default tolerance
EASY_WORK, MOST_EASING = 3e9, 2.0  # a few seconds of chains; and the error then allowed, in default tolerances

IMPORTANCE = Method(
    "importance sampling", "Quadrature is out of reach, and a fitted proposal passed the check on its weights."
)
HAMILTONIAN = Method(
    "Hamiltonian Monte Carlo", "Quadrature is out of reach, and no fitted proposal matched the density well enough."
)
METROPOLIS = Method("Metropolis sampling", "The discrete unknowns have too many combinations to sum.")

Shortfall = Callable[[Draws], float]


class Sampled(NamedTuple):
    draws: Draws  # their values are the coordinates, and then the discrete entries
    method: Method
    log_total: Callable[[], tuple[float, float]]  # with its error


def sample_density(
    density: Density, modes: Modes, shortfall: Shortfall, asked: float | None, rng: np.random.Generator
) -> Sampled | None:
    """Draws that pass their sampler's checks, and whose `shortfall` is at most 1. None if no draw has any density.

    The shortfall is the worst standard error over the tolerance. Its last call is on the draws that are returned.
    Where no tolerance is `asked`, costly chains may end a little short of the default one.
    """
    tolerance = asked or DEFAULT_TOLERANCE
    proposal, pilot = adapt(density, modes, rng)
    if not pilot.efficiency:
        return None
    for refits_left in reversed(
        range(REFITS if modes.is_listed and typical_efficiency(pilot) > LEAST_EFFICIENCY else 0)
    ):
        draws, ratio = _by_importance(proposal, pilot, shortfall, tolerance, rng, may_refit=refits_left > 0)
        if ratio <= 1:
            return Sampled(draws, IMPORTANCE, draws.log_mean_weight)
        if typical_efficiency(draws) < WORTH_REFITTING:
            break
        proposal = proposal.fitted(draws)
    has_modes = np.count_nonzero(modes.log_mass > modes.log_mass.max() + math.log(NEGLIGIBLE)) > 1
    work = CHAIN_WORK * max(1, DEFAULT_TOLERANCE / tolerance) ** 2
    return _by_chains(Chains(proposal, pilot, work, rng, bool(has_modes)), shortfall, asked)


def _by_importance(
    proposal: Proposal,
    pilot: Draws,
    shortfall: Shortfall,
    tolerance: float,
    rng: np.random.Generator,
    *,
    may_refit: bool,
) -> tuple[Draws, float]:
    def checked(draws: Draws) -> float:
        is_trusted = draws.weights.max() < EVEN_WEIGHT or pareto_k(draws.weights) < WORST_K
        is_trusted = is_trusted and not (may_refit and proposal.misses_a_region(draws))
        ratio = shortfall(draws) if is_trusted and draws.efficiency > LEAST_EFFICIENCY / 2 else np.nan
        return ratio if len(draws) * ratio**2 <= most else np.nan

    density = proposal.density
    cheap = min(LEAST_WORK / (density.work + PART_WORK * proposal.parts.count), 6e5 / density.width)
    first = max(1.1 / tolerance**2 / max(typical_efficiency(pilot), 0.3), cheap, len(pilot))
    most = min(MOST_NUMBERS / density.width, max(first, 1.5 / LEAST_EFFICIENCY / tolerance**2))
    batch = BATCH_NUMBERS / proposal.parts.count
    return draw_until(lambda count: proposal.draw(rng, count), checked, first, most=most, batch=batch)


def _by_chains(chains: Chains, shortfall: Shortfall, asked: float | None) -> Sampled:
    def checked(draws: Draws) -> float:
        disagreement = chains.disagreement(draws)
        if math.isnan(disagreement):
            return np.nan
        ratio = shortfall(draws)
        return max(math.sqrt(max(disagreement, 0)), ratio if asked else _eased(ratio, chains.drawing_work))

    density, tolerance = chains.density, asked or DEFAULT_TOLERANCE
    first, most = max(LEAST_ITERATIONS * CHAINS, 0.7 / tolerance**2), MOST_NUMBERS / density.width
    for patience, acceptance in enumerate(ACCEPTANCES if density.size else ACCEPTANCES[:1], 1):
        if first > most:
            break
        chains.warm_up(acceptance, patience)
        draws, ratio = draw_until(chains.draw, checked, first, most=most)
        if ratio <= 1:
            return Sampled(draws, HAMILTONIAN if density.size else METROPOLIS, partial(chains.log_total, draws))
        first = np.inf if ratio > 1 else first
    if first > most:
        raise NotConverged("The tolerance needs more draws than fit in memory.")
    raise NotConverged(
        "The Markov chains kept diverging or disagreeing. The posterior may have modes far apart, or a narrow funnel:"
        " try tighter priors, or an ordering of like components."
    )


def _eased(shortfall: float, work: float) -> float:
    """The shortfall from a goal that loosens as the root of the work, beyond `EASY_WORK` and up to `MOST_EASING`.

    With g times the draws, errors fall by the root of g, and the goal rises by as much.
    """
    return min(shortfall, max(math.sqrt(shortfall * math.sqrt(EASY_WORK / work)), shortfall / MOST_EASING))
