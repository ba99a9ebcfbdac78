"""Sampling a posterior: by importance where the weights allow it, and otherwise by Markov chains."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from estcli.errors import NotConverged
from estcli.formula.expr import Expr
from estcli.inference.measures import bridge
from estcli.inference.measures.chains import Chains, Trace
from estcli.inference.measures.draws import (
    DEFAULT_TOLERANCE,
    GROUPS,
    MOST_NUMBERS,
    Sample,
    shortfall,
    sketch,
    tolerance,
)
from estcli.inference.measures.gauge import Gauge
from estcli.inference.measures.importance import MOST_PARTS, adapt, sample_by_importance
from estcli.inference.measures.integrand import Integrand
from estcli.inference.measures.linear import Block
from estcli.inference.measures.points import Points
from estcli.inference.measures.site import Site
from estcli.inference.measures.survey import Scout, survey, survey_one_case
from estcli.numerics.diagnostics import r_hat
from estcli.options import Options

CHAIN_WORK = 3.5e10  # elementwise operations, at the default tolerance
ACCEPTANCES = (0.85, 0.95, 0.99)  # each is tried when the one before gave divergences, or chains that disagree
MOST_DIVERGENT = 0.005
WORST_R_HAT = 1.02
HOPELESS = 100.0  # how many times its allowance the excess of R-hat over 1 can be, and still be worth a longer run
LEAST_ITERATIONS = 120


def sample(scout: Scout, block: Block | None, quantities: Sequence[Expr], options: Options) -> Sample:
    rng = np.random.default_rng(options.seed)
    listed = survey(scout, block, quantities, in_pieces=False) if scout.lattice.count <= MOST_PARTS else None
    site = listed or survey_one_case(scout, block)
    site.draw_in_tails()
    proposal, pilot = adapt(site, rng)
    if listed and (found := sample_by_importance(proposal, pilot, quantities, options, rng)):
        return found
    if not np.isfinite(pilot.log_weights).any():
        scout.refuse()
    chains = Chains(scout, proposal, pilot, rng, CHAIN_WORK * max(1, DEFAULT_TOLERANCE / tolerance(options)) ** 2)
    for patience, acceptance in enumerate(ACCEPTANCES if site.integrand.size else ACCEPTANCES[:1], 1):
        chains.warm_up(acceptance, patience)
        if found := _sample_by_chains(chains, site, quantities, options):
            return found
    raise NotConverged(
        "The Markov chains kept diverging or disagreeing. The posterior may have modes far apart, or a narrow funnel:"
        " try tighter priors, or an ordering of like components."
    )


def _sample_by_chains(chains: Chains, site: Site, quantities: Sequence[Expr], options: Options) -> Sample | None:
    """Run until the means are accurate and the chains agree. None if they diverge, or come no nearer to agreeing."""
    integrand, traces, gauge = chains.integrand, [], None
    count, wanted, last_excess = 0, max(LEAST_ITERATIONS, 0.7 / tolerance(options) ** 2 / GROUPS), HOPELESS
    while wanted * GROUPS * (integrand.size + chains.layout.size) < MOST_NUMBERS:
        traces.append(chains.run(math.ceil(wanted - count)))
        trace = Trace(*map(np.concatenate, zip(*traces, strict=True)))
        traces, count, points = [trace], len(trace.u), _as_points(integrand, chains, trace)

        if chains.axes and not np.ptp(trace.discrete, axis=(0, 1)).any() and not chains.could_move:
            raise NotConverged("The discrete unknowns have too many values to list, and the Markov chains can't move.")
        if gauge is None:
            if integrand.size:
                site.look_along(trace.u.reshape(-1, integrand.size)[np.argsort(trace.log_density, axis=None)[:6]])
            gauge = Gauge(points, quantities, site.orders)
        if gauge.lacks_a_mean:
            return sketch(points, gauge, options)
        if trace.is_divergent.mean() > MOST_DIVERGENT:
            return None
        excess = (r_hat(np.concatenate([trace.u, trace.discrete], 2)).max() - 1) / (WORST_R_HAT - 1)
        factor = max(shortfall(points, gauge, options), excess)
        if factor <= 1:
            method = "Hamiltonian Monte Carlo" if integrand.size else "Metropolis sampling"
            return Sample(
                points, gauge, options, method, partial(bridge.log_total, integrand, chains.layout, trace, chains.rng)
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
