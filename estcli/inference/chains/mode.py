"""The maximum of a target that holds a chain. Other unknowns are sought with the chain's best path put in its place."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from estcli.errors import Inapplicable
from estcli.graph.expr import Array, Expr, constant
from estcli.graph.program import Program
from estcli.graph.structure import substitute
from estcli.inference.chains import chain_in, require_short
from estcli.inference.chains.chain import Chain
from estcli.inference.chains.finite import VITERBI, FiniteChain
from estcli.inference.chains.linear import SMOOTHER
from estcli.inference.optimize.maxima import MOST_TIES, EachMaximum, Maxima, Point
from estcli.inference.target import Factor, Target
from estcli.inference.transforms import Layout
from estcli.method import joined

MOST_TIED_STEPS = 1_000_000  # of all the tied paths that are listed
MOST_CLIMBED = 2000  # entries of a path that goes to Newton's method on the whole Hessian: some seconds for each step
MOST_UNTIED = 100  # entries of a continuous path that `ml` fits without its law


def maximize_along_chain(target: Target, maximize: Callable[[Target], Maxima]) -> Maxima | None:
    """None where the general methods must do it."""
    chain = chain_in(target)
    if chain is None or not (target.is_posterior or isinstance(chain, FiniteChain)):
        _check_in_reach(target)
        return None
    if chain.others:
        return _with_others(chain, maximize)
    if isinstance(chain, FiniteChain):
        paths, log_value = chain.best_paths(int(np.clip(MOST_TIED_STEPS // chain.window.count, 2, MOST_TIES)))
        errors = {x.name: np.broadcast_to(0.0, x.shape) for x in target.unknowns}
        return Maxima(paths, errors, log_value + _log_rest(chain).value, VITERBI, extent=_no_extent)
    chain.check()
    path = {name: x.value for name, x in chain.mode().items()}
    return Maxima([path], _rounding(chain, path, {}), np.nan, SMOOTHER)


def maximize_each_chain(target: Target, data: Mapping[str, Array]) -> EachMaximum | None:
    """For a batch of data sets, if the chain holds all the unknowns."""
    chain = chain_in(target)
    if chain is None or chain.others or not (target.is_posterior or isinstance(chain, FiniteChain)):
        _check_in_reach(target)
        return None
    mode = {name: x for name, x in chain.mode().items() if any(name == own.name for own in target.unknowns)}
    *paths, log_value = Program(*mode.values(), substitute(target.log_value, mode))(data)
    return EachMaximum(dict(zip(mode, paths, strict=True)), log_value, ~np.isfinite(log_value))


def _check_in_reach(target: Target) -> None:
    for x in target.unknowns:
        if x.distribution.is_sequence and x.symbol.size > MOST_UNTIED and not target.is_posterior:
            raise Inapplicable(
                f"`ml` leaves out the prior, and so all that ties the steps of `{x.name}` together. Use `map` for its"
                " path, or put it under `latent` to fit its parameters.",
                x.location,
            )
    require_short(target, MOST_CLIMBED)


def _no_extent(quantities: Expr, _: float) -> np.ndarray:
    return np.full((quantities.size, 2), np.nan)


def _log_rest(chain: Chain) -> Expr:
    return sum((x.log_value for x in chain.target.factors if x not in chain.factors), constant(0))


def _rounding(chain: Chain, path: dict[str, Array], others: Point) -> dict[str, Array]:
    """Each step has that of the largest."""
    if isinstance(chain, FiniteChain):
        return dict.fromkeys(path, 0.0)
    relative = chain.rounding(others)
    sizes = {name: np.abs(x) for name, x in path.items()}
    sizes |= {x.name: sizes[x.name].max(0) for x in chain.window.sequences}
    return {name: np.broadcast_to(relative * sizes[name], np.shape(x)) for name, x in path.items()}


def _with_others(chain: Chain, maximize: Callable[[Target], Maxima]) -> Maxima:
    mode, target, rest = chain.mode(), chain.target, chain.marginal
    profile = Factor(substitute(sum((x.log_value for x in chain.factors), constant(0)), mode))
    found = maximize(replace(rest, factors=(*rest.factors[:-1], profile)))
    program, layout = Program(*mode.values()), Layout([x.symbol for x in chain.others])
    points = [{**point, **dict(zip(mode, program(point), strict=True))} for point in found.points]
    errors = _rounding(chain, {name: points[0][name] for name in mode}, found.points[0])
    moved = program(layout.split(layout.pack(found.points[0]) + np.diag(layout.pack(found.error))))
    for name, paths in zip(mode, moved, strict=True):
        errors[name] = errors[name] + np.nan_to_num(np.abs(paths - points[0][name])).reshape(-1, *mode[name].shape).sum(
            0
        )
    root = found.covariance_root
    if root is not None:  # a discrete path has no standard errors
        rows = layout.split(root.T)
        lacking = {name: np.full((root.shape[1], *x.shape), np.nan) for name, x in mode.items()}
        root = Layout([x.symbol for x in target.unknowns]).pack(rows | lacking).T
    method = joined("; ", [VITERBI if isinstance(chain, FiniteChain) else SMOOTHER, found.method])
    return found._replace(
        points=points, error={**found.error, **errors}, method=method, covariance_root=root, extent=_no_extent
    )
