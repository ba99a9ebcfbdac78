"""Linear models whose normal latent effects have known variances, as plain ones: generalised least squares.

The effects only correlate the noise. Its covariance is known, so whitening the data changes no likelihood ratio.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estcli.detection.observed import has_counts, is_censored
from estcli.distributions.real import Normal
from estcli.graph.arrays import broadcast, concatenate
from estcli.graph.expr import Expr, constant, fresh_variable
from estcli.graph.matrices import matmul
from estcli.graph.structure import substitute
from estcli.inference.gaussian.law import joint_law, normal_form
from estcli.inference.target import Variable, ancestors_first
from estcli.model.model import Model

SAME_NOISE = 1e-12  # relative, of two roots of the covariance


def whitened_models(models: Sequence[Model]) -> list[Model] | None:
    """With no latent variable and no observation. None unless the hypotheses differ only in the data's means."""
    drawn = [x for model in models for x in model.latent + model.observed]
    if not all(model.latent for model in models) or not all(map(normal_form, drawn)):
        return None
    if has_counts(models[0]) or is_censored(models[0]):
        return None
    at_zero = [model.given({x.name: np.zeros(x.shape) for x in model.unknowns}) for model in models]
    roots = [law.root[0] for model in at_zero if (law := joint_law(model.observed, model.latent))]
    if len(roots) < len(models) or np.ptp(roots, axis=0).max() > SAME_NOISE * np.abs(roots[0]).max():
        return None
    white, symbol = constant(np.linalg.inv(roots[0])), fresh_variable((len(roots[0]),))
    observed = [Variable(symbol, Normal(mean=matmul(white, _mean(model)), sd=constant(1))) for model in models]
    return [
        replace(model, latent=(), observed=(y,), observation=None) for model, y in zip(models, observed, strict=True)
    ]


def _mean(model: Model) -> Expr:
    """Of all the data, given only the unknowns."""
    means: dict[str, Expr] = {}
    for x in ancestors_first(model.latent + model.observed):
        means[x.name] = broadcast(substitute(x.distribution.mean(), means), x.shape)
    return concatenate([means[y.name] for y in model.observed])
