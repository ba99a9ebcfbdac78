"""Whether the densities, tables and weights that a spec writes out total 1, and latent variables have integrals."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from estcli.distributions.base import Distribution
from estcli.errors import Inapplicable, Invalid, NoAnswer, NotConverged
from estcli.graph.arrays import broadcast
from estcli.graph.budget import budget
from estcli.graph.expr import Array
from estcli.graph.program import Program
from estcli.inference.target import Variable, ancestors_first
from estcli.model.formulas import located
from estcli.model.scope import Declared, Scope
from estcli.options import Options
from estcli.spec import syntax
from estcli.spec.suggestions import Mistakes

if TYPE_CHECKING:
    from estcli.distributions.stepwise import Stepwise
    from estcli.model.model import Model

TRIALS = 8  # values of the unknowns at which a total is checked
SCALES = (1, 1e-3, 1e-6, 1e3)  # of those values, where no prior gives one
INTEGRAL_WORK = 3e8  # plain operations, for the check of an improper latent variable


def check_totals(model: Model, scope: Scope) -> None:
    variables, mistakes = model.variables, Mistakes()
    for x in variables:
        declared = scope.definitions[x.name]
        if not isinstance(declared, Declared) or not isinstance(law := declared.law, syntax.Law):
            continue
        with mistakes, located(law.location):
            _check_whole(x.distribution, variables)
            if _states_probabilities(law):
                model.memo.get(("total", x.name), (x.distribution,), partial(_check_total, x.distribution, model))
            if x in model.observed and not x.distribution.is_proper:
                raise Invalid(f"The likelihood of `{x.name}` has no finite total. Only a prior may be improper.")
    mistakes.raise_any()
    if model.observation and not model.steps and not all(u.distribution.is_proper for u in model.latent):
        with suppress(Inapplicable, NotConverged):  # those are for a command to report
            _check_integral(model)


def _check_integral(model: Model) -> None:
    """That the integral over improper latent variables is finite, at a typical value of the unknowns."""
    from estcli.inference.gaussian.mixed_model import infinite_integral
    from estcli.inference.marginalize import CLOSED_FORM
    from estcli.inference.normalize import normalize

    closed = {name for step in model.marginal().steps if step.method is CLOSED_FORM for name in step.names}
    improper = [u for u in model.latent if not u.distribution.is_proper and u.name not in closed]
    if not improper:
        return
    trials = _typical(model, [x.name for x in model.unknowns], 1)
    given = replace(model.complete.given({x.name: trials[x.name][0] for x in model.unknowns}), start={})
    try:
        with budget(INTEGRAL_WORK):
            normalize(given.log_joint(), Options(), may_sample=False)
    except NoAnswer as failure:
        if failure.reason == "improper_posterior":
            named = [u for u in improper if re.search(rf"\b{re.escape(u.name)}\b", failure.message)]
            raise infinite_integral((named or improper)[0], may_be_aliased=False) from None


def _check_total(law: Distribution, model: Model) -> None:
    """A formula may overflow at values of order 1, as exp(b*days) does. It is then tried on other scales."""
    for scale in SCALES[:-1] if law.names else ():
        with suppress(NotConverged):
            return law.check(_typical(model, law.names, scale))
    return law.check(_typical(model, law.names, SCALES[-1]))


def _states_probabilities(law: syntax.Law) -> bool:
    """Whether the user wrote out something that must total 1. Other families need no trial values."""
    if isinstance(law.form, syntax.Chain):
        return any(_states_probabilities(key.value) for key in (*law.form.first, law.form.rule))
    if not isinstance(law.form, syntax.Formula):
        return True
    return any(
        isinstance(x, syntax.Call) and x.function in ("categorical", "multinomial") for x in syntax.walk(law.form)
    )


def _typical(model: Model, names: Collection[str], scale: float) -> dict[str, Array]:
    """A few values of these variables and their ancestors: draws, or points inside the support of an improper prior."""
    if not names:
        return {}
    rng = np.random.default_rng(0)
    values: dict[str, Array] = {}
    for x in ancestors_first(model.variables, of=names):
        if model.observation and x.name in model.observation:
            values[x.name] = np.broadcast_to(model.observation[x.name].values, (TRIALS, *x.shape))
        elif x.distribution.is_sequence:
            values[x.name] = cast("Stepwise", x.distribution).level_paths(TRIALS)
        elif x.distribution.is_proper:
            values[x.name] = _tamed(x, x.distribution.draw(rng, values, TRIALS, x.shape), rng, values, scale)
        else:
            values[x.name] = _inside(x, rng, values, scale)
    return values


def _tamed(x: Variable, drawn: Array, rng: np.random.Generator, values: Mapping[str, Array], scale: float) -> Array:
    """A vague prior's draws, such as 0 or 1e200, lie where no formula can be integrated. Others replace them."""
    if x.distribution.support.is_discrete or x.distribution.event_shape:
        return drawn
    size = np.abs(drawn)
    is_tame = (size.min(0) > 0) & (size.max(0) / size.min(0) < 1e6)
    return drawn if is_tame.all() else np.where(is_tame, drawn, _inside(x, rng, values, scale))


def _check_whole(law: Distribution, variables: Sequence[Variable]) -> None:
    needed = law.whole_arguments()
    for x in variables:
        if x.name in needed and not x.distribution.support.is_discrete:
            raise Invalid(
                f"{needed[x.name]} must be a whole number, but `{x.name}` is continuous."
                " Give it a discrete distribution, such as `discrete_uniform` or `flat_integer`, or use `round`."
            )


def _inside(x: Variable, rng: np.random.Generator, values: Mapping[str, Array], scale: float) -> Array:
    support = x.distribution.support
    low, high = Program(broadcast(support.low, x.shape), broadcast(support.high, x.shape))(values)
    share = rng.uniform(0.1, 0.9, (TRIALS, *x.shape))
    distance = scale * share / (1 - share)
    one_sided = np.where(np.isfinite(low), low + distance, np.where(np.isfinite(high), high - distance, distance))
    points = np.where(high - low < 1e3, low + share * (high - low), one_sided)
    return np.clip(np.round(points), low, high) if support.is_discrete else points
