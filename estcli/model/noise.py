"""A reading that is a formula of a latent variable, as in `y: x + w`, takes its law from that variable's."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from estcli.distributions.images import image_of, preimage
from estcli.distributions.tables import Exact
from estcli.errors import Invalid
from estcli.graph.expr import Expr
from estcli.graph.structure import substitute
from estcli.inference.target import Variable, ancestors_first
from estcli.model.model import Model


def with_noise_absorbed(model: Model) -> Model:
    """Each such reading uses up one continuous latent variable, which has an entry for each of its own."""
    written = model
    for name in [y.name for y in model.observed]:
        (y,) = (y for y in model.observed if y.name == name)
        if type(y.distribution) is Exact:
            tries = (_absorbed(model, y, y.distribution.value, w) for w in reversed(model.latent))
            model = next(filter(None, tries), model)
    return model if model is written else replace(model, as_written=written)


def _absorbed(model: Model, y: Variable, formula: Expr, w: Variable) -> Model | None:
    behind_the_rest = ancestors_first(model.variables, of=formula.names - {w.name})
    if w.name not in formula.names or w.distribution.support.is_discrete or w.shape != y.shape or w in behind_the_rest:
        return None
    with suppress(Invalid):
        law, root = image_of(w.distribution, w.symbol, formula), preimage(w.symbol, formula, y.symbol)
        uses = [x.distribution.names for x in model.variables if x is not y] + [x.names for x in model.derived.values()]
        if root is None and (w.name in (model.report or ()) or any(w.name in names for names in uses)):
            return None
        observed = tuple(replace(y, distribution=law) if other is y else other for other in model.observed)
        model = replace(model, observed=observed, latent=tuple(x for x in model.latent if x is not w))
        if root is None:
            return model
        solved = {name: substitute(x, {w.name: root}) for name, x in model.solved.items()}
        return replace(model.given({w.name: root}), solved=solved | {w.name: root})
    return None
