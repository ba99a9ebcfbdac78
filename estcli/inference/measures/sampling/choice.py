"""Sampling a posterior: by importance where the weights allow it, and otherwise by Markov chains."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from estcli.errors import NotConverged
from estcli.formula.expr import Expr
from estcli.inference.measures.integrand.density import Integrand
from estcli.inference.measures.integrand.linear import Block
from estcli.inference.measures.mass.located import Located
from estcli.inference.measures.mass.search import Search, locate, locate_one_case
from estcli.inference.measures.points import Points
from estcli.inference.measures.sampling import bridge
from estcli.inference.measures.sampling.chains import Chains, Trace
from estcli.inference.measures.sampling.draws import (
    DEFAULT_TOLERANCE,
    GROUPS,
    MOST_NUMBERS,
    Sample,
    rough_sample,
    shortfall,
    tolerance,
)
from estcli.inference.measures.sampling.importance import MOST_PARTS, adapt, sample_by_importance
from estcli.inference.measures.scales import Scales
from estcli.method import Method
from estcli.numerics.diagnostics import r_hat
from estcli.options import Options

CHAIN_WORK = 3.5e10  # elementwise operations, at the default tolerance
ACCEPTANCES = (0.85, 0.95, 0.99)  # each is tried when the one before gave divergences, or chains that disagree
MOST_DIVERGENT = 0.005
WORST_R_HAT = 1.02
HOPELESS = 100.0  # how many times its allowance the excess of R-hat over 1 can be, and still be worth a longer run
LEAST_ITERATIONS = 120

HAMILTONIAN = Method(
    "Hamiltonian Monte Carlo", "Quadrature is out of reach, and no fitted proposal matched the density well enough."
)
METROPOLIS = Method("Metropolis sampling", "The discrete unknowns have too many combinations to sum.")


def sample(search: Search, block: Block | None, quantities: Sequence[Expr], options: Options) -> Sample:
    rng = np.random.default_rng(options.seed)
    listed = locate(search, block, quantities, in_pieces=False) if search.lattice.count <= MOST_PARTS else None
    located = listed or locate_one_case(search, block)
    located.compress_tails()
    proposal, pilot = adapt(located, rng)
    if listed and (found := sample_by_importance(proposal, pilot, quantities, options, rng)):
        return found
    if not np.isfinite(pilot.log_weights).any():
        search.refuse()
    chains = Chains(search, proposal, pilot, rng, CHAIN_WORK * max(1, DEFAULT_TOLERANCE / tolerance(options)) ** 2)
    for patience, acceptance in enumerate(ACCEPTANCES if located.integrand.size else ACCEPTANCES[:1], 1):
        chains.warm_up(acceptance, patience)
        if found := _sample_by_chains(chains, located, quantities, options):
            return found
    raise NotConverged(
        "The Markov chains kept diverging or disagreeing. The posterior may have modes far apart, or a narrow funnel:"
        " try tighter priors, or an ordering of like components."
    )


def _sample_by_chains(chains: Chains, located: Located, quantities: Sequence[Expr], options: Options) -> Sample | None:
    """Run until the means are accurate and the chains agree. None if they diverge, or come no nearer to agreeing."""
    integrand, traces, scales = chains.integrand, [], None
    count, wanted, last_excess = 0, max(LEAST_ITERATIONS, 0.7 / tolerance(options) ** 2 / GROUPS), HOPELESS
    while wanted * GROUPS * (integrand.size + chains.layout.size) < MOST_NUMBERS:
        traces.append(chains.run(math.ceil(wanted - count)))
        trace = Trace(*map(np.concatenate, zip(*traces, strict=True)))
        traces, count, points = [trace], len(trace.u), _as_points(integrand, chains, trace)

        if chains.axes and not np.ptp(trace.discrete, axis=(0, 1)).any() and not chains.could_move:
            raise NotConverged("The discrete unknowns have too many values to list, and the Markov chains can't move.")
        if scales is None:
            if integrand.size:
                located.check_rays(trace.u.reshape(-1, integrand.size)[np.argsort(trace.log_density, axis=None)[:6]])
            scales = Scales(points, quantities, located)
        if scales.lacks_a_mean:
            return rough_sample(points, scales, options)
        if trace.is_divergent.mean() > MOST_DIVERGENT:
            return None
        excess = (r_hat(np.concatenate([trace.u, trace.discrete], 2)).max() - 1) / (WORST_R_HAT - 1)
        factor = max(shortfall(points, scales, options), excess)
        if factor <= 1:
            method = HAMILTONIAN if integrand.size else METROPOLIS
            return Sample(
                points, scales, options, method, partial(bridge.log_total, integrand, chains.layout, trace, chains.rng)
            )
        wanted = count * min(4, max(1.25, 1.1 * factor))
        if excess >= max(3, 0.8 * last_excess):
            return None
        last_excess = excess
    raise NotConverged(f"A standard error of {tolerance(options):g} sd needs more draws than fit in memory.")


def _as_points(integrand: Integrand, chains: Chains, trace: Trace) -> Points:
    count = trace.log_density.size
    u, discrete = (field.reshape(count, field.shape[2]) for field in trace[:2])
    return Points(integrand, integrand.values(u, chains.layout.split(discrete)), np.zeros(count))
