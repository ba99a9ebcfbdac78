"""The choice of a method for several unknowns: as much as can be in closed form, then cubature, then sampling."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from estcli.graph.expr import Expr
from estcli.inference.integrate.cubature.adaptive import Cubature, Unsettled
from estcli.inference.integrate.events import is_normal_given_rest
from estcli.inference.integrate.integrand.density import Integrand
from estcli.inference.integrate.integrand.linear import Block, find_block
from estcli.inference.integrate.mass.locate import locate
from estcli.inference.integrate.mass.search import Search
from estcli.inference.integrate.measure import Measure
from estcli.inference.integrate.weighted import Weighted
from estcli.inference.target import Target
from estcli.options import Options

MOST_COORDINATES = 3  # for cubature
TYPICAL_POINTS = (1, 300, 5e3, 5e4)  # that cubature evaluates, by the number of coordinates
CUBATURE_WORK = 4e9  # elementwise operations, past which sampling is the quicker way
SAMPLING_POINTS = 3e4


def normalize_several(target: Target, options: Options, quantities: Sequence[Expr]) -> Measure:
    search = Search(target)
    search.check_recession()
    if search.discrete.size > 1:
        from estcli.inference.integrate.separable import sum_out

        if separated := sum_out(search, quantities, lambda rest: _integrate(Search(rest), options, quantities)):
            return separated
    return _integrate(search, options, quantities)


def _integrate(search: Search, options: Options, quantities: Sequence[Expr]) -> Weighted:
    target = search.target
    exact = find_block(target, lambda names: all(is_normal_given_rest(x, names) for x in quantities))
    block, is_possible = _block_for_cubature(target, exact, quantities)
    if is_possible and (located := locate(search, block, quantities, in_pieces=True)):
        with contextlib.suppress(Unsettled):
            return Cubature(located, quantities, options)
    from estcli.inference.integrate.sampled import sample

    is_cheap = exact and Integrand(target, exact).work * SAMPLING_POINTS < CUBATURE_WORK
    return sample(search, exact if is_cheap else None, quantities, options)


def _block_for_cubature(target: Target, exact: Block | None, quantities: Sequence[Expr]) -> tuple[Block | None, bool]:
    """What to integrate out, and whether that leaves few enough coordinates. At worst, some quantities are sampled."""
    if exact and _is_in_reach(Integrand(target, exact)):
        return exact, True
    if Integrand(target).size <= MOST_COORDINATES:
        return None, True
    block = find_block(target, lambda _: True) if quantities else None
    return block, block is not None and _is_in_reach(Integrand(target, block))


def _is_in_reach(integrand: Integrand) -> bool:
    size = integrand.size
    return not size or (size <= MOST_COORDINATES and integrand.work * TYPICAL_POINTS[size] < CUBATURE_WORK)
