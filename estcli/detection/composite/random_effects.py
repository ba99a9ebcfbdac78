"""A generalised test between normal linear models with one set of random effects, in its canonical form.

In units of the noise, the covariance is s^2 (I + r Z Z'). In the axes of Z Z' the readings are independent, with
variances s^2 (1 + r d), and all those with d = 0 that no fixed effect reaches matter only by their sum of squares. So a
data set is about one number for each group, and its likelihood a function of the ratio r alone (Crainiceanu and
Ruppert, "Likelihood ratio tests in linear mixed models with one variance component", 2004). Flat latent effects are
projected out first, which leaves the contrasts of REML.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.composite.linear import DEPENDENT, INDEPENDENT, MOST_ENTRIES, is_unbounded, up_to_scale
from estcli.detection.composite.scorer import Scorer
from estcli.detection.composite.scores import Data, Score
from estcli.detection.composite.variance_components import with_latent_effects
from estcli.detection.observed import has_counts
from estcli.distributions.bounded import Flat
from estcli.distributions.positive import Gamma
from estcli.distributions.real import Normal
from estcli.graph.arithmetic import square
from estcli.graph.arrays import broadcast, concatenate, flatten
from estcli.graph.budget import spend
from estcli.graph.expr import constant, variable
from estcli.graph.matrices import matmul
from estcli.graph.structure import degree, substitute
from estcli.inference.gaussian.law import covariance_of
from estcli.inference.gaussian.least_squares import Span
from estcli.inference.gaussian.recognize import affine_form
from estcli.inference.optimize import Point
from estcli.inference.target import Variable, ancestors_first
from estcli.inference.transforms import Layout
from estcli.model.model import Model
from estcli.record import record

MOST_DIRECTIONS = 400  # of all the effects. With more groups the large-sample laws hold
# The profile is smooth on a scale of 1 in log r, so a parabola through steps of 0.2 finds its top to 1e-5 or so.
LOG_STEP, LOG_BELOW, LOG_ABOVE = 0.2, 9.0, 16.0  # of the grid of r, and how far it goes past 1/d and the true r
SAME_SPAN = 1e-10
SLICE = 1 << 21  # numbers in one product


class _Design(NamedTuple):
    """The readings are offset + [fixed, flat and random effects] @ their rows, plus noise of these variances."""

    offset: np.ndarray
    fixed: np.ndarray
    flat: np.ndarray
    random: np.ndarray  # scaled so that the effects have equal variances, and 1 if those are known
    variances: np.ndarray
    has_free_scale: bool
    has_free_ratio: bool


def canonical_scorer(scores: Sequence[Score], sources: Sequence[Model]) -> Scorer | None:
    """None unless both hypotheses and the sources have that form, with the same random effects or none."""
    models = [*(score.model for score in scores), *sources]
    if not (models[1].latent or any(y.distribution.event_shape for y in models[1].observed)):
        return None
    designs = [design for model in models if (design := _design(with_latent_effects(model)))]
    if len(designs) < len(scores) + len(sources) or not designs[1].random.size:
        return None
    if any(design.random.size and not design.has_free_ratio for design in designs[:2]):
        return None
    unit, base = np.sqrt(designs[1].variances), designs[1]
    flat = Span(base.flat / unit, DEPENDENT)

    def contrasts(rows: np.ndarray) -> np.ndarray:
        return flat.outside(rows / unit)

    random, offsets = contrasts(base.random), contrasts(np.array([design.offset - base.offset for design in designs]))
    rows = np.vstack([random, offsets, *(contrasts(design.fixed) for design in designs)])
    sizes = np.linalg.norm(
        np.vstack([base.random, offsets * unit, *(design.fixed for design in designs)]) / unit, axis=1
    )
    reached = Span(rows, DEPENDENT, sizes)
    if (reached.sizes < INDEPENDENT).any() or designs[0].has_free_scale != base.has_free_scale:
        return None
    d, axes = np.linalg.eigh((random @ reached.basis.T).T @ (random @ reached.basis.T))
    d, basis = np.where(d > SAME_SPAN * d.max(), d, 0), axes.T @ reached.basis
    spare = len(unit) - flat.rank - len(d)

    canonical: list[_Canonical] = []
    for design in designs:
        effects = contrasts(design.random) @ basis.T
        ratio, scale = np.square(effects).sum() / d.sum(), np.mean(design.variances / base.variances)
        is_alike = np.allclose(effects.T @ effects, ratio * np.diag(d), 0, SAME_SPAN * ratio * d.max())
        is_alike &= np.allclose(design.variances, scale * base.variances, SAME_SPAN, 0)
        if not is_alike or (len(canonical) < len(scores) and not np.array_equal(design.flat, base.flat)):
            return None
        fixed = Span(contrasts(design.fixed) @ basis.T, DEPENDENT, np.linalg.norm(design.fixed / unit, axis=1)).basis
        canonical.append(_Canonical(basis @ contrasts(design.offset - base.offset), fixed, d, spare, scale, ratio))
    if not d.any() or (base.has_free_scale and spare < 1) or not (base.has_free_scale or canonical[0].noise == 1):
        return None
    greatest = max(1 / d[d > 0].min(), *(form.ratio / form.noise for form in canonical[len(scores) :]))
    grid = np.exp(np.arange(-math.log(d.max()) - LOG_BELOW, math.log(greatest) + LOG_ABOVE, LOG_STEP))
    own = [
        _ProfileScore(
            form.model(design.has_free_scale, design.has_free_ratio),
            True,
            score.options,
            form,
            np.append(0, grid if design.has_free_ratio else []),
            design.has_free_scale,
        )
        for score, design, form in zip(scores, designs, canonical, strict=False)
    ]
    return Scorer(own, [form.model(False, False) for form in canonical[len(scores) :]])


def _design(model: Model) -> _Design | None:
    """Any unknown is a fixed effect on the whole line, or the one scale of the noise, or that of the random effects."""
    laws = [law for y in model.observed if (law := y.distribution.gaussian()) and law.sd is not None]
    hidden = {x.name for x in model.unknowns + model.latent}
    if (
        has_counts(model)
        or len(laws) < len(model.observed)
        or any(y.distribution.names - hidden for y in model.observed)
    ):
        return None
    mean = concatenate([broadcast(law.mean, y.shape) for law, y in zip(laws, model.observed, strict=True)])
    noise = concatenate([broadcast(covariance_of(law), y.shape) for law, y in zip(laws, model.observed, strict=True)])
    flat, random, spreads = [x for x in model.latent if isinstance(x.distribution, Flat)], [], [constant([])]
    for x in (x for x in ancestors_first(model.latent)[::-1] if x not in flat):
        law = x.distribution.gaussian()
        if law is None or law.sd is None:
            return None
        mean = substitute(mean, {x.name: x.symbol + law.mean})
        random.append(x)
        spreads.append(flatten(broadcast(square(law.sd), x.shape)))
    spread = concatenate(spreads)
    fixed, scales, ratios = ([x for x in model.unknowns if x.name in own.names] for own in (mean, noise, spread))
    if sorted([*mean.names, *noise.names, *spread.names]) != sorted(hidden) or degree(mean, mean.names) > 1:
        return None
    layouts = [Layout([x.symbol for x in own]) for own in (fixed, flat, random)]
    size = sum(layout.size for layout in layouts)
    if size > MOST_DIRECTIONS or size * mean.size > MOST_ENTRIES or not all(map(is_unbounded, fixed + flat)):
        return None
    variances, weights = up_to_scale(noise, scales), up_to_scale(spread, ratios)
    if variances is None or weights is None:
        return None
    offset, rows = affine_form(mean, Layout([x.symbol for x in fixed + flat + random]))
    parts = np.split(rows, np.cumsum([layout.size for layout in layouts[:2]]))
    return _Design(
        offset, parts[0], parts[1], parts[2] * np.sqrt(weights)[:, None], variances, bool(scales), bool(ratios)
    )


class _Canonical(NamedTuple):
    """Readings with the means offset + b @ fixed and variances noise + ratio * d, and `spare` more of noise alone."""

    offset: np.ndarray
    fixed: np.ndarray
    d: np.ndarray
    spare: int
    noise: float
    ratio: float

    def model(self, has_free_noise: bool, has_free_ratio: bool) -> Model:
        b, noise, ratio = variable("b", (len(self.fixed),)), variable("noise"), variable("ratio")
        free = [b] * bool(b.size) + [noise] * has_free_noise + [ratio] * has_free_ratio
        noise, ratio = (
            noise if has_free_noise else constant(self.noise),
            ratio if has_free_ratio else constant(self.ratio),
        )
        mean = self.offset + matmul(b, constant(self.fixed)) if b.size else constant(self.offset)
        observed = [Variable(variable("z", self.d.shape), Normal(mean=mean, var=noise + ratio * self.d))]
        observed += [Variable(variable("squares"), Gamma(shape=self.spare / 2, scale=2 * noise))] if self.spare else []
        return Model(tuple(Variable(x, Flat()) for x in free), tuple(observed), None)


@record
class _ProfileScore(Score):
    """At each r of a grid the rest is weighted least squares, which is one product for all the data sets.

    The score leaves out terms that both hypotheses share.
    """

    form: _Canonical
    ratios: np.ndarray
    has_free_scale: bool

    def each(self, data: Data) -> tuple[np.ndarray, Point]:
        form, z = self.form, data["z"] - self.form.offset
        squares, ratios = data.get("squares", np.zeros(len(z))), self.ratios
        weights = 1 / (1 + np.outer(ratios, form.d))
        factors = np.linalg.cholesky(np.einsum("ik,gk,jk->gij", form.fixed, weights, form.fixed))
        filters = np.linalg.solve(factors, form.fixed * weights[:, None]).reshape(-1, len(form.d))
        # Plain least squares first, so that what the weighted fit takes away is of the size of what it leaves.
        plain = z @ form.fixed.T
        z = z - plain @ form.fixed
        found = []
        for rows in np.array_split(np.arange(len(z)), 1 + len(z) * (len(filters) + len(ratios)) // SLICE):
            outputs = (z[rows] @ filters.T).reshape(len(rows), len(ratios), -1)
            misfits = np.square(z[rows]) @ weights.T - np.square(outputs).sum(2) + squares[rows, None]
            size = len(form.d) + form.spare
            logs = (np.log(weights).sum(1) - (size * np.log(misfits) if self.has_free_scale else misfits)) / 2
            best, each = logs.argmax(1), np.arange(len(rows))
            slopes = np.linalg.solve(factors[best].mT, outputs[each, best, :, None])[..., 0]
            noise = misfits[each, best] / size if self.has_free_scale else np.ones(len(rows))
            found.append((_top(logs, best), plain[rows] + slopes, noise, noise * ratios[best]))
            spend(outputs.size * (3 + len(form.d) / 16) + 8 * logs.size)
        logs, *fit = map(np.concatenate, zip(*found, strict=True))
        point = dict(zip(("b", "noise", "ratio"), fit, strict=True))
        return logs, {x.name: point[x.name] for x in self.model.unknowns}

    def roughly_each(self, data: Data) -> tuple[np.ndarray, Point]:
        return self.each(data)


def _top(logs: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Of the parabola through each row's highest value and its neighbours. The first column, r = 0, stands alone."""
    rows, last = np.arange(len(logs)), logs.shape[1] - 1
    left, middle, right = (logs[rows, np.clip(best + step, 0, last)] for step in (-1, 0, 1))
    is_inner = (best > 1) & (best < last) & (2 * middle > left + right)
    return middle + np.where(is_inner, (right - left) ** 2 / (8 * (2 * middle - left - right)), 0)
