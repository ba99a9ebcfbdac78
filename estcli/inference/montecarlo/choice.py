"""Sampling a posterior: by importance where the weights allow it, and otherwise by Markov chains."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from estcli.errors import NotConverged
from estcli.graph.expr import Expr
from estcli.inference.integrate.events import is_normal_given_rest
from estcli.inference.integrate.integrand.linear import Block
from estcli.inference.integrate.mass.locate import locate, locate_one_case
from estcli.inference.integrate.mass.located import Located
from estcli.inference.integrate.mass.scales import Scales
from estcli.inference.integrate.mass.search import Search
from estcli.inference.integrate.measure import Approximation
from estcli.inference.integrate.points import Points
from estcli.inference.montecarlo.chains import Chains
from estcli.inference.montecarlo.draws import DEFAULT_TOLERANCE, Sample, standard_errors
from estcli.inference.montecarlo.importance import Importance
from estcli.inference.montecarlo.proposal import MOST_PARTS, adapt
from estcli.method import Method
from estcli.options import Options

ACCEPTANCES = (0.85, 0.95, 0.99)  # each is tried when the one before gave divergences, or chains that disagree
REFITS = 3  # of a proposal whose weights were too uneven, each to the draws that showed it
WORTH_REFITTING = 0.15  # its efficiency
ROUGH = 0.02  # the standard error of draws that serve only for a median and an interval


class Sampler(Protocol):
    method: Method
    first_count: float
    doubt: float  # by what factor the draws must grow before they can be trusted: inf if that seems hopeless

    def grow(self, count: float) -> Points | None:
        """All the draws, after growing towards so many. None if that is past its budget."""

    def log_total(self) -> Approximation: ...


def sample(search: Search, block: Block | None, quantities: Sequence[Expr], options: Options) -> Sample:
    listed = locate(search, block, quantities, in_pieces=False) if search.lattice.count <= MOST_PARTS else None
    located, tolerance = listed or locate_one_case(search, block), options.tolerance or DEFAULT_TOLERANCE
    located.compress_tails()
    for sampler in _samplers(located, tolerance, np.random.default_rng(options.seed), is_listed=bool(listed)):
        if found := _run(sampler, located, quantities, tolerance):
            return found
    raise NotConverged(
        "The Markov chains kept diverging or disagreeing. The posterior may have modes far apart, or a narrow funnel:"
        " try tighter priors, or an ordering of like components."
    )


def _samplers(located: Located, tolerance: float, rng: np.random.Generator, *, is_listed: bool) -> Iterator[Sampler]:
    proposal, pilot = adapt(located, rng)
    if not np.isfinite(pilot.log_weights).any():
        located.search.refuse()
    for _ in range(REFITS if is_listed else 0):
        yield (importance := Importance(proposal, pilot, tolerance, rng))
        if importance.batch.efficiency < WORTH_REFITTING:
            break
        proposal = proposal.fitted(importance.batch)
    chains = Chains(located, proposal, pilot, tolerance, rng)
    for patience, acceptance in enumerate(ACCEPTANCES if located.integrand.size else ACCEPTANCES[:1], 1):
        chains.warm_up(acceptance, patience)
        yield chains


def _run(sampler: Sampler, located: Located, quantities: Sequence[Expr], tolerance: float) -> Sample | None:
    """Draw until the means are accurate and the sampler has no doubt."""
    wanted = sampler.first_count
    while points := sampler.grow(wanted):
        scales = located.scales or located.survey(points, quantities)
        if scales.lacks_a_mean:
            evidence = sampler.log_total if sampler.doubt <= 1 else _no_total
            return Sample(located, points, ROUGH, sampler.method, evidence)
        if sampler.doubt == np.inf:
            break
        factor = max(sampler.doubt, (_worst_error(points, scales) / tolerance) ** 2)
        if factor <= 1:
            return Sample(located, points, tolerance, sampler.method, sampler.log_total)
        wanted = points.count * max(1.25, 1.1 * factor)
    return None


def _no_total() -> Approximation:
    raise NotConverged("The posterior's tails are too heavy for its total to be sampled.")


def _worst_error(points: Points, scales: Scales) -> float:
    """The greatest standard error of a mean, in sd."""
    worst = 0.0
    for quantity in scales.listed:
        if not points.block or is_normal_given_rest(quantity, points.block.names):
            _, deviations, squares = points.spread(quantity)
            sd = np.sqrt(points.weights @ squares)
            is_judged = (sd > 0) & (scales.orders[scales.places[quantity]] > 0)
            worst = np.max(standard_errors(points, deviations) / sd, initial=worst, where=is_judged)
    return float(worst)
