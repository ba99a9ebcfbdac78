"""Means without simulation: an integral or sum over one number, a sum over a listed sample space, or a cubature."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from estcli.errors import NoAnswer, NotConverged
from estcli.graph.analysis.breakpoints import JUMPS, breakpoints, narrow_peaks
from estcli.graph.arrays import broadcast
from estcli.graph.budget import budget
from estcli.graph.expr import Expr, Singularity, fresh_variable, walk
from estcli.graph.program import Program
from estcli.graph.structure import degree, substitute
from estcli.inference.expect.integrand import Expected, Integrand
from estcli.inference.expect.lines import SOLVER_TOLERANCE, Line, integrate_along
from estcli.inference.expect.unseen import unseen_by_draws, wild_nodes
from estcli.inference.listing import MOST_MISSING, MOST_OUTCOMES, is_exchangeable, list_outcomes
from estcli.inference.montecarlo.draws import Values, draw_variables
from estcli.inference.target import Variable, prior_target, support_box
from estcli.method import Method
from estcli.options import Options

TOLERANCE = 1e-9  # relative
MOST_POINTS = 40_000  # on a line
MOST_SOLVED = 70_000  # outcomes, where each is costly: a simulation would solve no more
MOST_SMOOTH, MOST_ROUGH, CUBATURE_WORK = 3, 2, 2e8  # numbers for a cubature, without and with breakpoints
ROUGHEST = 1e-3  # a relative error past which a simulation does better
NEGLIGIBLE = 1e-18  # the mass of outcomes that aren't solved
PILOT_DRAWS, MOST_PILOT_WORK = 2000, 1e5  # of one density: past it, a draw takes integrals, and a few must do
BULK = (0, 0.001, 0.02, 0.16, 0.5, 0.84, 0.98, 0.999, 1)  # the pilot's quantiles, at which a line is first cut

LISTED = Method("exact sum over the sample space", "The data are discrete, with few enough outcomes to add them all.")
CUBATURE = Method("cubature", "Only two or three numbers matter, so the average is taken over them directly.")
ONE_NUMBER = "Only one number matters, so the average is taken over it directly."


def exact_means(variables: Sequence[Variable], integrand: Integrand, options: Options) -> list[Expected]:
    """Empty where no method applies, or where what it covered doesn't have a total probability of 1."""
    log_density = integrand.log_marginal
    if log_density is None:
        summed, log_density = variables, prior_target(variables).log_value
    else:
        summed = [y for y in variables if y.name in integrand.names]
    try:
        if sum(y.symbol.size for y in summed) == 1 and summed[0].distribution.support.values is None:
            return _over_one_number(variables, summed[0], log_density, integrand)
        if all(y.distribution.support.is_discrete for y in summed):
            return _over_outcomes(variables, summed, log_density, integrand)
        return _by_cubature(variables, integrand, options)
    except NotConverged:  # a costly part can't be had to this accuracy, or the cubature doesn't settle
        return []


def _with_undefined(values: np.ndarray, is_undefined: np.ndarray) -> np.ndarray:
    return np.hstack([np.where(is_undefined, 0, values), is_undefined])


def _over_one_number(
    variables: Sequence[Variable], y: Variable, log_density: Expr, integrand: Integrand
) -> list[Expected]:
    support, t = y.distribution.support, fresh_variable()
    if any(x.names for x in support.placing):
        return []
    step, origin = (x.value.item() for x in support.placing) if support.is_discrete else (1.0, 0.0)
    low, high = ((box[y.name].item() - origin) / step for box in support_box(variables))
    count = PILOT_DRAWS if Program(prior_target(variables).log_value).work < MOST_PILOT_WORK else 16
    drawn = draw_variables(variables, np.random.default_rng(0), count)[y.name].ravel().clip(-1e300, 1e300)
    edges = np.quantile((drawn - origin) / step, BULK, method="nearest")
    if support.is_discrete:
        low, high, edges = np.ceil(low - 1e-9), np.floor(high + 1e-9), np.append(edges, edges[-1] + 1)
    if not np.ptp(edges) > 0:
        return []
    values = {y.name: broadcast(origin + step * t, y.shape)}
    line = Line(t, values, substitute(log_density, values), low, high, edges, support.is_discrete)
    # Far from the origin, doubles are too far apart, beside the spread, for the full accuracy.
    tolerance = TOLERANCE + 16 * np.spacing(abs(edges[4])) / (edges[5] - edges[3] or np.ptp(edges))

    def columns(found: np.ndarray) -> np.ndarray:
        """An infinite value on a line is a pole or an overflow, which the panels judge."""
        return _with_undefined(found, ~np.isfinite(found) if support.is_discrete else np.isnan(found))

    def allowed(totals: np.ndarray) -> np.ndarray:
        means, undefined = np.abs(totals[1:]).reshape(2, -1)
        return np.concatenate(
            [[tolerance], tolerance * np.maximum(means, integrand.units), TOLERANCE + undefined / 1e4]
        )

    totals, errors = integrate_along(
        line, integrand, columns, allowed if integrand.units.any() else None, tolerance, MOST_POINTS
    )
    if not (abs(totals[0] - 1) <= MOST_MISSING + errors[0] and errors[0] <= ROUGHEST):
        return []
    (value, undefined), error = totals[1:].reshape(2, -1) / totals[0], errors[1:].reshape(2, -1)[0]
    size = np.maximum(np.abs(value), integrand.units)
    scale = np.where(size > 0, size, np.inf)
    if not (error <= 10 * ROUGHEST * scale).all():  # a mean of 0 is judged beside the values that cancel in it
        typical = {y.name: (origin + step * edges).reshape(-1, *y.shape)}
        scale = np.fmax(scale, np.median(np.abs(integrand(typical, np.ones(len(edges), bool))), 0))
    value = np.where(np.isinf(value) | (error <= 10 * ROUGHEST * scale), value, np.nan)
    word, subject = "sum" if support.is_discrete else "integral", y.name if y.name[0] != "#" else "one linear statistic"
    method = Method(f"exact {word} over {subject}", ONE_NUMBER)
    return integrand.results(value, error + (tolerance + errors[0]) * size, undefined, method)


def _over_outcomes(
    variables: Sequence[Variable], summed: Sequence[Variable], log_density: Expr, integrand: Integrand
) -> list[Expected]:
    program = Program(log_density, over=[y.symbol for y in summed])

    def log_masses(values: Values) -> np.ndarray:
        return np.array(program(integrand.solve(values, log_density.names, SOLVER_TOLERANCE)))

    unordered = [y.name for y in summed if is_exchangeable(y, variables) and _ignores_order(y, integrand.outer)]
    most = MOST_SOLVED if integrand.solved else MOST_OUTCOMES
    outcomes = list_outcomes(
        [variables], [y.name for y in summed], unordered=unordered, most=most, log_masses_of=log_masses
    )
    if outcomes is None:
        return []
    if integrand.solved:
        outcomes = outcomes.without_rarest(np.log(NEGLIGIBLE))
    masses = np.exp(outcomes.log_masses[0] - np.logaddexp.reduce(outcomes.log_masses[0]))
    found = integrand(outcomes.values, masses > 0, SOLVER_TOLERANCE)
    terms = _with_undefined(found, ~np.isfinite(found))
    (value, undefined), sizes = (masses @ terms).reshape(2, -1), np.abs(terms[:, : found.shape[1]])
    # The outcomes that were left out are extreme ones, taken to be no larger than the largest that is listed.
    error = TOLERANCE * np.maximum(masses @ sizes, integrand.units) + np.exp(outcomes.log_missing) * sizes.max(0)
    return integrand.results(value, error, undefined, LISTED)


def _by_cubature(variables: Sequence[Variable], integrand: Integrand, options: Options) -> list[Expected]:
    """The variables' own law is a target like any other."""
    size = sum(x.symbol.size - x.distribution.support.is_simplex for x in variables)
    found = breakpoints([integrand.outer], integrand.names)
    found += narrow_peaks(wild_nodes(integrand.outer), integrand.names)
    curved = {x.kind for x in found if degree(x.zero, integrand.names) > 1}
    is_smooth = all(x.kind is Singularity.TURN for x in found)
    if integrand.solved or size > (MOST_SMOOTH if is_smooth else MOST_ROUGH) or curved & {*JUMPS, Singularity.TURN}:
        return []  # its cells follow only flat breakpoints, so it could miss a thin window along a curve
    if curved:
        rng = np.random.default_rng(0)
        pilot = integrand(draw_variables(variables, rng, PILOT_DRAWS), np.ones(PILOT_DRAWS, bool))
        unseen = unseen_by_draws(variables, integrand, np.abs(pilot).max(0), rng)
        if unseen.undefined.any() or not np.isfinite(unseen.excess + pilot.sum(0)).all():
            return []
    from estcli.inference.normalize import normalize

    try:
        with budget(CUBATURE_WORK):
            measure = normalize(prior_target(variables), options, [integrand.outer], may_sample=False)
            value, error = measure.expect(integrand.outer)[:2]
    except NoAnswer:
        return []
    if not np.isfinite(value).all():  # a simulation tells an infinite mean from a quantity that is undefined
        return []
    return integrand.results(value, error, np.zeros(len(value)), CUBATURE)


def _ignores_order(y: Variable, g: Expr) -> bool:
    """Whether g uses the list y only through sums, products and order statistics of functions of each entry."""
    permuted: set[Expr] = set()  # the nodes whose entries move as y's do
    for node in walk([g]):
        if node.name == y.name:
            permuted.add(node)
        elif node.op is not None and any(arg in permuted for arg in node.args):
            is_alike = (
                arg in permuted or arg.size == 1 or (arg.is_constant and not np.ptp(arg.value)) for arg in node.args
            )
            if node.op.partials and node.shape == y.shape and all(is_alike):
                permuted.add(node)
            elif not (node.size == 1 and node.op.is_symmetric):
                return False
    return g not in permuted
