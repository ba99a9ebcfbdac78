"""The error rates of a test among the many values of one unknown, by simulation and with no confusion matrix.

A value and its data are drawn together. The decision's loss is averaged over the posterior of the true value, which has
the same mean as the loss itself and a smaller variance (Rao-Blackwellisation).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.detection.laws.base import Chance, Sampling
from estcli.detection.laws.sampled import BATCH_NUMBERS, NO_EXACT_METHOD, Limits, draw_until_precise, drawable, size_of
from estcli.detection.m_ary.decision import Rates, losses
from estcli.detection.observed import values_of
from estcli.detection.rules import Rule, decide
from estcli.graph.expr import constant
from estcli.graph.program import Program
from estcli.inference.montecarlo.draws import UNSEEN, Draws
from estcli.method import Method
from estcli.model.problem import Hypothesis

DENSITIES = 2e8  # of single numbers, at the default tolerance: a few seconds' work
FEWEST_DRAWS, MOST_DRAWS = 1000, 500_000
AVERAGED = Method("simulation, averaged over the posterior", NO_EXACT_METHOD)


def averaged_rates(hypotheses: Sequence[Hypothesis], rule: Rule, sampling: Sampling) -> Rates | None:
    models = drawable([hypotheses[0].whole])
    if models is None or models[0].latent:
        return None
    model, values, rng = models[0], values_of(hypotheses), sampling.generator(0)
    work, (x,) = len(values) * size_of(model), model.unknowns
    most = min(DENSITIES // work, MOST_DRAWS)
    if most < FEWEST_DRAWS or rule.priors is None:
        return None
    log_priors, trues = np.log(rule.priors), np.arange(len(values))
    factors = model.likelihood_factors(of_new_data=True)
    program = Program(sum((factor.log_value for factor in factors), constant(0)), over=[x.symbol])
    names = list(losses(rule, trues, trues))
    greatest = np.array(
        [np.abs(rule.costs).max() if x == "bayes_risk" and rule.costs is not None else 1 for x in names]
    )

    def draw(count: int) -> Draws:
        data = {name: rows[:, None] for name, rows in model.simulate(rng, count).items()}
        logs = np.broadcast_to(program(data | {x.name: values[None]})[0], (count, len(values)))
        joint = np.fmax(logs + log_priors, -np.inf)
        posterior = np.exp(joint - joint.max(1, keepdims=True))
        each = losses(rule, trues, decide(rule, logs.T)[:, None]).values()
        return Draws(np.column_stack([np.vecdot(posterior, loss) / posterior.sum(1) for loss in each]))

    def rates_of(draws: Draws) -> dict[str, np.ndarray]:
        means, errors, _ = draws.mean(is_bounded=True)
        errors = np.maximum(errors, UNSEEN * greatest / len(draws))
        return dict(zip(names, np.column_stack([means, errors]), strict=True))

    limits = Limits(most / 16, most, most, max(1, BATCH_NUMBERS // work))
    draws = draw_until_precise(draw, lambda draws: [Chance.of(*rates_of(draws)["p_error"])], sampling, limits)
    return Rates(rates_of(draws), AVERAGED)
