"""Normal observations, for which log L is a quadratic form, as a detector of one's own may be too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estcli.detection.laws.base import ROUNDING, Chance, Detector, Law, Split
from estcli.detection.laws.independent import COARSE, FINE, thinned_detector
from estcli.detection.laws.sums.law import sum_detector
from estcli.detection.laws.sums.quadratic import Quadratic
from estcli.detection.laws.tables import Table, tables_detector
from estcli.detection.observed import has_counts, versions
from estcli.graph.arrays import concatenate
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Expr, constant
from estcli.graph.program import Program, evaluate
from estcli.graph.special.normal import log_Phi
from estcli.graph.structure import degree
from estcli.inference.gaussian import law as normal
from estcli.inference.transforms import Layout
from estcli.method import Method
from estcli.model.model import Model
from estcli.numerics.thinning import thinned

MOST_TERMS = 3000  # more distinct terms than this are thinned
CONSTANT = Method("closed form: the statistic is constant", "The statistic doesn't depend on the data.")
LINEAR = Method("closed form: the statistic is normal", "The data are normal and the statistic is linear in them.")
QUADRATIC = Method(
    "exact law of a quadratic form in normal values", "The data are normal and the statistic is quadratic in them."
)


class Block(NamedTuple):
    """Independent rows of observed values, each drawn `counts` times."""

    law: normal.NormalLaw
    counts: np.ndarray


def normal_blocks(models: Sequence[Model], *, as_one: bool = False) -> list[list[Block]] | None:
    """For each hypothesis, the same independent blocks of the observed values. None if they aren't jointly normal."""
    columns = list(versions(models))
    if any(normal.normal_form(y) is None for ys in columns for y in ys):
        return None
    if as_one or any(y.distribution.names for ys in columns for y in ys):
        each = () if has_counts(models[0]) else zip(zip(*columns, strict=True), models, strict=True)
        laws = [normal.joint_law(ys, model.latent) for ys, model in each]
        joints = [[Block(law, np.ones(1))] for law in laws if law is not None]
        return joints if len(joints) == len(models) else None
    blocks: list[list[Block]] = [[] for _ in models]
    for ys in columns:
        seen = (models[0].observation or {}).get(ys[0].name)
        width = max(math.prod(y.distribution.event_shape) for y in ys)
        counts = np.ones(ys[0].symbol.size // width) if seen is None or seen.counts is None else seen.counts.ravel()
        for of_model, y in zip(blocks, ys, strict=True):
            of_model.append(Block(normal.law_of_rows(y, width), counts))
    return blocks


class Form(NamedTuple):
    """offset + the sum of `counts` copies of each a Z^2 + b Z."""

    a: np.ndarray
    b: np.ndarray
    counts: np.ndarray
    offset: float


class Normal(Law):
    def __init__(self, mean: float, sd: float) -> None:
        self.centre, self.spread, self.resolution = mean, sd, 8 * ROUNDING * (abs(mean) + sd)

    def split(self, t: float) -> Split:
        z = (t - self.centre) / self.spread
        error = (1 + abs(z)) * (self.resolution / self.spread + 1e-14 * (1 + abs(z))) if math.isfinite(z) else 0.0
        below, above = evaluate(log_Phi(constant([z, -z])))
        return Split(
            Chance.of_log(below, error if z < 0 else 1e-14),
            Chance(),
            Chance.of_log(above, error if z > 0 else 1e-14),
            False,
        )

    def log_tails(self, levels: np.ndarray, side: int) -> np.ndarray:
        z = side * (self.centre - levels) / self.spread
        logs = evaluate(log_Phi(constant(z)))
        return np.array([logs, logs + np.log(self.resolution / self.spread + ROUNDING * (1 + np.minimum(z, 0) ** 2))])


def gaussian_detector(models: Sequence[Model], statistic: Expr | None) -> Detector | None:
    """None unless the data are normal, and the statistic, if there is one, is a polynomial of degree 2 at most."""
    order = 0 if statistic is None else degree(statistic, statistic.names)
    blocks = normal_blocks(models, as_one=order == 2) if order <= 2 else None
    if blocks is None:
        return None
    if statistic is None:
        forms = [_log_ratio(*blocks), _log_ratio(*blocks[::-1])]
        forms[1] = Form(-forms[1].a, forms[1].b, forms[1].counts, -forms[1].offset)
    else:
        forms = [polynomial_form(statistic, models[0], of_model, order) for of_model in blocks]
    if not any(form.a.any() for form in forms):
        return _linear_detector(forms)
    forms = [_gathered(form) for form in forms]
    if any(len(form.a) > MOST_TERMS for form in forms):
        detector = thinned_detector(*([[_thinned(form, 4 * cells)] for form in forms] for cells in (FINE, COARSE)))
    else:
        detector = sum_detector([[Quadratic(form.a, form.b**2, form.counts, form.offset)] for form in forms])
    return detector._replace(method=QUADRATIC)


def _log_ratio(true: Sequence[Block], other: Sequence[Block]) -> Form:
    """log(other / true), under true. In the right axes true is standard normal, and the other is normal(d, sd=s)."""
    parts = []
    for (first, counts), (second, _) in zip(true, other, strict=True):
        d = first.whitened(second.mean - first.mean)
        if np.array_equal(first.root, second.root):
            s = np.ones(1)
        elif d.shape[1] == 1:
            s = (second.root / first.root)[:, 0]
        else:
            axes, s, _ = np.linalg.svd(np.linalg.solve(first.root, second.root))
            d, s = (d[:, None] @ axes)[:, 0], np.where(np.abs(s - 1) < 1e-13, 1, s)
        fields = (s - 1) * (s + 1) / (2 * s**2), d / s**2, counts[:, None], -((d / s) ** 2) / 2 - np.log(s)
        parts.append([field.ravel() for field in np.broadcast_arrays(*fields)])
    a, b, counts, offsets = map(np.concatenate, zip(*parts, strict=True))
    return Form(a, b, counts, float(np.sum(counts * offsets)))


def polynomial_form(statistic: Expr, model: Model, blocks: Sequence[Block], order: float) -> Form:
    layout = Layout([y.symbol for y in model.observed])
    program = Program(statistic, concatenate(gradient(statistic, layout.symbols)))
    laws = [block.law for block in blocks]
    mean = np.concatenate([law.mean.ravel() for law in laws])
    offset, slopes = program(layout.split(mean))
    parts = np.split(slopes, np.cumsum([law.mean.size for law in laws])[:-1])
    b = np.concatenate([law.loadings(part) for part, law in zip(parts, laws, strict=True)])
    a = np.zeros(len(b))
    if order == 2:
        root = laws[0].root[0]
        changes = program(layout.split(root.T))[1] - program(layout.split(0 * mean))[1]
        a, axes = np.linalg.eigh(changes @ root / 2)
        a, b = np.where(np.abs(a) < 1e-13 * np.abs(a).max(), 0, a), b @ axes
        b = np.where((a == 0) & (np.abs(b) < 1e-12 * np.abs(b).max()), 0, b)
    return Form(a, b, np.ones(len(b)), float(offset))


def _gathered(form: Form) -> Form:
    a, kinds = np.unique(form.a[form.counts > 0], return_inverse=True)
    counts, b2 = (np.bincount(kinds, column[form.counts > 0]) for column in (form.counts, form.counts * form.b**2))
    return Form(a, np.sqrt(b2 / counts), counts, form.offset)


def _thinned(form: Form, cells: int) -> Quadratic:
    """The transform is linear in b^2, so the terms' two parts are thinned apart, each along a alone."""
    a, loud = form.a, np.flatnonzero(form.b)
    rows, counts = thinned(a[:, None], form.counts, cells)
    extra, masses = thinned(a[loud, None], (form.counts * form.b**2)[loud], cells) if loud.size else (loud, a[:0])
    slight = np.full(len(extra), 1e-30)  # a count too small to add a square of its own
    kept = np.append(rows, loud[extra])
    return Quadratic(a[kept], np.append(0 * counts, masses / slight), np.append(counts, slight), form.offset)


def _linear_detector(forms: Sequence[Form]) -> Detector:
    means, sds = [form.offset for form in forms], [math.sqrt(form.counts @ form.b**2) for form in forms]
    if not min(sds):
        tables = [Table(np.array([mean]), np.zeros(1), ROUNDING) for mean in means]
        return tables_detector(CONSTANT, tables)
    area = Normal(means[1] - means[0], math.hypot(*sds)).split(0).above
    return Detector(LINEAR, list(map(Normal, means, sds)), lambda: area)
