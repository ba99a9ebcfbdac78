"""The linear mixed model: normal and flat effects, in which normal readings are linear, integrated out exactly.

Each effect is its prior mean plus e, with e ~ N(0, G) or flat. In units of their noise the residuals are r + Z e, and

    -2 log f(y) = |r + Z e|^2 + e' G^-1 e + log det(I + Z' Z G) + constants

at the e that makes this least (Bates and others, "Fitting linear mixed-effects models using lme4", 2015). With the
fixed effects flat, that is the restricted likelihood, REML (Harville, 1974). The sum of squares is taken from the
residuals, so an error in e counts only to second order. No matrix has a row for each pair of readings.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from estcli.distributions.base import Gaussian
from estcli.errors import Invalid
from estcli.graph.arithmetic import guard, log, square
from estcli.graph.arrays import broadcast, concatenate, flatten, part, rearrange, sum_to
from estcli.graph.derivatives import gradient
from estcli.graph.expr import Expr, Operation, apply, constant, fresh_variable, reshape
from estcli.graph.matrices import cholesky, diagonal, matmul
from estcli.graph.program import Program, evaluate
from estcli.graph.rewrite.identities import squared
from estcli.graph.special.normal import LOG_ROOT_TAU
from estcli.graph.stacking import for_each_row
from estcli.graph.structure import degree, pick, substitute, variables
from estcli.graph.sums import total
from estcli.inference.gaussian.block_elimination import BlockElimination, Prior, dot, padded
from estcli.inference.gaussian.group_effects import GroupEffects
from estcli.inference.gaussian.least_squares import RANK_TOLERANCE, lengths_of
from estcli.inference.gaussian.recognize import NormalFactor, linear_unknowns, whitened
from estcli.inference.gaussian.sparse_design import (
    Design,
    Symmetric,
    TooDense,
    compressed,
    dense_slopes,
    design_of,
    entries_at,
    merged,
)
from estcli.inference.target import Factor, Target, Variable, ancestors_first
from estcli.inference.transforms import Layout
from estcli.numerics.grouped import components
from estcli.numerics.householder import triangular_factor
from estcli.numerics.precision import TINY

MOST_ORTHONORMAL = 64  # entries of a flat list whose columns are made orthonormal. A longer one is a look-up
MOST_INFLATION = 1e11  # of a flat effect's variance by the other flat ones: past this only rounding tells them apart
SLACK = 1e-12  # of a correlation, so that the rounding of one of exactly 1 stays legal
SAMPLE_UNITS = 200  # of the longest list, in the sample on which a search climbs
SAMPLE_OUTER_UNITS = 60  # of each other list


class Readings(NamedTuple):
    """Rows that are independent normal(0, sd)."""

    design: Design
    sd: Expr  # one number
    log_heights: Expr  # each row's log density at 0, or one number for them all

    @property
    def log_height(self) -> Expr:
        return total(self.log_heights) if self.log_heights.shape else self.design.offset.size * self.log_heights

    def only(self, rows: np.ndarray, numbers: np.ndarray) -> Readings:
        """Those that a mask picks, with new numbers for the effects."""
        log_heights = pick(self.log_heights, rows) if self.log_heights.shape else self.log_heights
        return Readings(self.design.only(rows).renumbered(numbers), self.sd, log_heights)


def mixed_model(target: Target, names: Collection[str]) -> MixedModel | None:
    """For a large set of these unknowns. Raises Invalid where the integral over flat ones is infinite."""
    chosen, noises = linear_unknowns(target, lambda some: some <= set(names))
    if not chosen or any(noise.law.sd is not None and noise.law.sd.equals(0) for noise in noises):
        return None
    try:
        return MixedModel(target, chosen, noises)
    except TooDense:
        return None


class MixedModel:
    """`rest` is the target over the other unknowns."""

    def __init__(self, target: Target, latent: Sequence[Variable], noises: Sequence[NormalFactor]) -> None:
        self.names = frozenset(x.name for x in latent)
        laws = self._laws = {x.factor.prior_of: x.law for x in noises if x.factor.prior_of in self.names}
        data = [noise for noise in noises if noise.factor.prior_of not in self.names]
        flat = sorted((x for x in latent if x.name not in laws), key=lambda x: x.symbol.size)
        if flat and not data:
            raise infinite_integral(flat[0])

        # Each variable as a formula of effects that are independent and have mean 0.
        self._values = {x.name: fresh_variable(x.shape) for x in latent}
        symbols = dict(self._values)
        for x in (x for x in ancestors_first(latent) if x.name in laws):
            self._values[x.name] += substitute(laws[x.name].mean, self._values)
        log_volume = self._make_orthonormal([x for x in flat if x.symbol.size <= MOST_ORTHONORMAL], symbols, data)
        self._effects = Layout(list(symbols.values()))
        self._priors = [self._prior(symbol, laws.get(name)) for name, symbol in symbols.items()]

        readings = [self._readings(noise) for noise in data]
        self._system = _System(readings, self._priors)
        if self._system.is_singular():
            raise infinite_integral(flat[-1])
        log_value = _with_estimate(self._system.log_value, readings, self._priors) + log_volume
        log_value = sum((sum_to(guard(0, x), ()) for noise in noises for x in _margins(noise, self.names)), log_value)
        absorbed = {noise.factor for noise in noises}
        factors = (*(factor for factor in target.factors if factor not in absorbed), Factor(log_value))
        unknowns = tuple(x for x in target.unknowns if x.name not in self.names)
        self.rest = Target(unknowns, factors, {k: x for k, x in target.start.items() if k not in self.names})

    def _make_orthonormal(
        self, flat: Sequence[Variable], symbols: dict[str, Expr], data: Sequence[NormalFactor]
    ) -> float:
        """Puts one list in the place of the flat effects, so that Z' Z keeps its digits beside a covariate's offset.

        Returns the log Jacobian.
        """
        old = Layout([symbols[x.name] for x in flat])
        rows = [flatten(substitute(noise.residual, self._values)) for noise in data if flat]
        if not rows:
            return 0.0
        others = {x.name: np.zeros(x.shape) for x in symbols.values() if x.name not in old.slices}
        columns = dense_slopes(substitute(concatenate([*rows, constant(np.zeros(old.size))]), others), old)
        if not columns.is_constant:
            return 0.0
        factor = triangular_factor(columns.value.T)
        is_free = np.abs(np.diag(factor)) <= RANK_TOLERANCE * lengths_of(columns.value)
        if is_free.any():
            raise infinite_integral(next(x for x in flat if is_free[old.slices[symbols[x.name].name]].any()))
        new = fresh_variable((old.size,))
        entries = matmul(constant(np.linalg.inv(factor)), new)
        parts = {x.name: part(entries, old.slices[x.name].start, x.shape) for x in old.symbols}
        self._values = {name: substitute(x, parts) for name, x in self._values.items()}
        for x in flat[1:]:
            del symbols[x.name]
        symbols[flat[0].name] = new
        return float(-np.log(np.abs(np.diag(factor))).sum())

    def _prior(self, symbol: Expr, law: Gaussian | None) -> Prior:
        effects = self._effects.places([symbol])[:, None]
        if law is None:
            return Prior(effects, None)
        if law.cov is not None:
            return Prior(effects.reshape(-1, symbol.shape[-1]), law.cov)
        assert law.sd is not None
        return Prior(
            effects,
            reshape(squared(law.sd), ()) if law.sd.size == 1 else flatten(broadcast(squared(law.sd), symbol.shape)),
        )

    def _readings(self, noise: NormalFactor) -> Readings:
        """An sd that all the rows share divides last, so that fixed slopes are multiplied out once."""
        law, counts, shape = noise.law, noise.factor.counts, noise.residual.shape
        is_shared = law.sd is not None and law.sd.size == 1
        rows = whitened(substitute(noise.residual, self._values), law._replace(sd=None) if is_shared else law, counts)
        spreads = _spreads(law)
        log_heights = -log(spreads) - LOG_ROOT_TAU
        if counts is not None:
            log_heights *= counts if law.cov is None else counts[..., None]
        log_heights = reshape(log_heights, ()) if log_heights.size == 1 else flatten(broadcast(log_heights, shape))
        return Readings(
            design_of(flatten(rows), self._effects), reshape(spreads, ()) if is_shared else constant(1), log_heights
        )

    def moments(self, quantity: Expr) -> tuple[Expr, Expr] | None:
        """The mean and the variance of each entry of an affine quantity, given the other unknowns."""
        if degree(quantity, self.names) > 1:
            return None
        try:
            design = design_of(flatten(substitute(quantity, self._values)), self._effects)
            variances = self._system.variances(design)
        except TooDense:
            return None
        return reshape(design.at(self._system.effects), quantity.shape), reshape(variances, quantity.shape)

    def group_effects(self, longest: int) -> GroupEffects | None:
        """Of lists that all have normal priors, unless a block would be longer than this. Raises TooDense."""
        system, laws = self._system, [self._laws[name] for name in self._values]
        values = design_of(concatenate(list(self._values.values())), self._effects)
        blocks = system.blocks(values)
        if blocks.shape[1] > longest:
            return None
        # One direction gives the response to the same place in every block.
        z, directions = fresh_variable(system.effects.shape), np.zeros((blocks.shape[1], system.effects.size))
        directions[np.arange(blocks.shape[1]), blocks] = blocks >= 0
        noise = values._replace(offset=constant(0)).at(system.elimination.coloured(z))
        responses = for_each_row(concatenate([noise, constant(0)]), z, constant(directions))
        effects = [part(system.effects, self._effects.slices[x.name].start, x.shape) for x in self._effects.symbols]
        log_spreads = (total(broadcast(log(_spreads(law)), x.shape)) for x, law in zip(effects, laws, strict=True))
        return GroupEffects(
            mean=values.at(system.effects),
            blocks=blocks,
            roots=rearrange(responses, lambda x: x[:, blocks].swapaxes(0, 1)),
            log_volume=sum(log_spreads, -system.elimination.log_det / 2),
            residuals=concatenate([*system.residuals(), *map(whitened, effects, laws)]),
            inflation=concatenate([batch.pivot for batch in system.elimination.batches]),
        )


class _System:
    """The mixed-model equations of some readings. `effects` solves them."""

    def __init__(self, readings: Sequence[Readings], priors: Sequence[Prior]) -> None:
        self._priors, self._size = priors, 1 + sum(prior.effects.size for prior in priors)
        self._readings = [x._replace(design=compressed(x.design)) for x in readings]
        designs = [(design, square(sd)) for design, sd, _ in self._readings]
        parts = [x._replace(values=x.values / variance) for design, variance in designs for x in design.gram()]
        self._information = merged(parts)
        self.elimination = BlockElimination(self._information, priors, self._size)
        score = sum((design.score(self._size) / variance for design, variance in designs), constant(0))
        self.effects, misfit = self.elimination.solve(score)
        for design, variance in designs:
            residuals = design.at(self.effects)
            misfit += dot(residuals, residuals) / variance
        flat_count = sum(prior.effects.size for prior in priors if prior.cov is None)
        log_height = sum((x.log_height for x in readings), constant(flat_count * LOG_ROOT_TAU))
        self.log_value = log_height - (misfit + self.elimination.log_det) / 2

    def residuals(self) -> list[Expr]:
        """At the solution, in units of their noise. They may be fewer than the readings."""
        return [design.at(self.effects) / sd for design, sd, _ in self._readings]

    def blocks(self, others: Design) -> np.ndarray:
        """[block, place]: the sets of effects that no reading, prior or row of another design links, padded with -1."""
        links = [self._information[:2], *(x[:2] for x in others.gram())]
        links += [(x.effects.ravel(), x.effects[:, 0].repeat(x.effects.shape[1])) for x in self._priors]
        first, second = np.hstack(links)
        roots = components(first, second, self._size - 1)
        sizes = np.unique(roots, return_counts=True)[1]
        return padded(np.argsort(roots, kind="stable"), sizes, sizes > 0).T

    def variances(self, design: Design) -> Expr:
        """Of each row z' e. It is the slope of log det(I + (H + w z z') G) in w, at 0: Takahashi's inverse subset."""
        weights = fresh_variable(design.offset.shape)
        information = merged([self._information, *design.gram(weights)])
        (slopes,) = gradient(BlockElimination(information, self._priors, self._size).log_det, [weights])
        return substitute(slopes, {weights.name: np.zeros(weights.shape)})

    def is_singular(self) -> bool:
        """Whether the readings fail to tell the flat effects apart, at trial values of the unknowns."""
        flat = [prior for prior in self._priors if prior.cov is None]
        if not flat:
            return False
        first, second, values = self._information
        rng, sizes, is_flat = np.random.default_rng(0), np.zeros(self._size), np.zeros(self._size, bool)
        is_flat[np.concatenate([prior.effects.ravel() for prior in flat])] = True
        is_kept = is_flat[first] & is_flat[second]
        first, second, values = first[is_kept], second[is_kept], entries_at(values, is_kept)
        trial = evaluate(values, {name: rng.uniform(0.5, 0.9, x.shape) for name, x in variables(values).items()})
        if not np.isfinite(trial).all():
            return False
        sizes[first[first == second]] = trial[first == second]
        for batch in BlockElimination(Symmetric(first, second, constant(trial)), flat, self._size).batches:
            inflation = np.einsum("iib->ib", batch.inverse.value) * sizes[batch.effects]
            if not ((inflation > 0) & (inflation < MOST_INFLATION))[batch.effects >= 0].all():
                return True
        return False


def _spreads(law: Gaussian) -> Expr:
    """Each entry's sd, given those before it."""
    spreads = law.sd if law.cov is None else diagonal(cholesky(law.cov))
    assert spreads is not None
    return spreads


def _margins(noise: NormalFactor, latent: Collection[str]) -> list[Expr]:
    """Where the parameters are legal. The covariance of effects may be singular."""
    cov = noise.law.cov
    if cov is None or noise.factor.prior_of not in latent:
        assert noise.factor.distribution is not None
        return noise.factor.distribution.margins()
    unit = np.eye(cov.shape[0])
    return [diagonal(cholesky(cov * (1 + SLACK * unit) + TINY * unit))] if cov.names else []


def infinite_integral(x: Variable, *, may_be_aliased: bool = True) -> Invalid:
    advice = ", or fix one label with `reference: first`" if may_be_aliased and x.shape else ""
    return Invalid(
        f"The integral over the latent `{x.name}` is infinite: it has no proper distribution, and the data don't"
        f" confine it. Give it a proper one{advice}.",
        x.location,
    )


def _with_estimate(log_value: Expr, readings: Sequence[Readings], priors: Sequence[Prior]) -> Expr:
    """The same value, for which a search may take that of a sample of the groups."""
    if max(len(prior.effects) for prior in priors) <= 2 * SAMPLE_UNITS:
        return log_value
    symbols, rows = variables(log_value), sum(x.design.offset.size for x in readings)

    @cache
    def of_sample() -> Expr:
        some, their_priors = _sample(readings, priors)
        system = _System(some, their_priors)
        if system.is_singular():
            return log_value
        estimate = rows / sum(x.design.offset.size for x in some) * system.log_value
        if any(degree(x.design.offset, symbols) > 1 for x in readings):
            return estimate
        # With many groups and a linear mean, rival peaks are rare. So the sample is charged the whole's cost, and
        # buys a quicker search in the place of one from more starts.
        return apply(_passing("sample", cost=Program(log_value).work), (estimate,), ())

    def estimate(_: Expr, *values: Expr) -> Expr:
        return substitute(of_sample(), dict(zip(symbols, values, strict=True)))

    return apply(_passing("mixed_model", estimate=estimate), (log_value, *symbols.values()), ())


def _passing(name: str, cost: float = 1.0, estimate: Callable[..., Expr] | None = None) -> Operation:
    """One whose value is its first argument."""
    return Operation(
        name,
        lambda value, *_: value,
        bounds=lambda value, *_: value,
        pullback=lambda node, cotangent, i: constant(np.zeros(node.args[i].shape)) if i else cotangent,
        cost=cost,
        estimate=estimate,
    )


def _sample(readings: Sequence[Readings], priors: Sequence[Prior]) -> tuple[list[Readings], list[Prior]]:
    """The rows of some random units of each list, from the shortest to the longest, so that nests stay whole."""
    size, rng = 1 + sum(prior.effects.size for prior in priors), np.random.default_rng(0)
    designs, masks = [x.design for x in readings], [np.ones(x.design.offset.size, bool) for x in readings]

    def in_use() -> np.ndarray:
        is_used = np.zeros(size, bool)
        for design, mask in zip(designs, masks, strict=True):
            is_used[np.concatenate([design.columns, *(places[mask] for places, _ in design.lookups)])] = True
        return is_used

    *outer, longest = sorted(priors, key=lambda prior: len(prior.effects))
    for prior, most in (*((prior, SAMPLE_OUTER_UNITS) for prior in outer), (longest, SAMPLE_UNITS)):
        is_dropped = np.zeros(size, bool)
        is_dropped[rng.permutation(prior.effects[in_use()[prior.effects].any(1)])[most:]] = True
        for design, mask in zip(designs, masks, strict=True):
            for places, _ in design.lookups:
                mask &= ~is_dropped[places]
    is_used = in_use()
    units = [is_used[prior.effects].any(1) for prior in priors]
    kept = np.concatenate([prior.effects[own].ravel() for prior, own in zip(priors, units, strict=True)])
    numbers = np.full(size, -1)
    numbers[kept] = np.arange(kept.size)
    some = [x.only(mask, numbers) for x, mask in zip(readings, masks, strict=True) if mask.any()]
    return some, [
        Prior(numbers[effects[own]], entries_at(cov, own) if cov is not None and len(cov.shape) == 1 else cov)
        for (effects, cov), own in zip(priors, units, strict=True)
        if own.any()
    ]
