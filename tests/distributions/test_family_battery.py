"""One battery that every scalar family goes through."""

import numpy as np
import pytest
from family_table import FAMILY_CASES, FAMILY_IDS, family
from numpy.testing import assert_allclose

from estcli.distributions.catalogue import FAMILIES
from estcli.graph.derivatives import derivative
from estcli.graph.expr import constant, variable
from estcli.graph.program import Program, evaluate
from estcli.graph.sums import total

pytestmark = pytest.mark.parametrize(("name", "arguments", "peer"), FAMILY_CASES, ids=FAMILY_IDS)
Y = variable("y")
LEVELS = np.array([0.001, 0.04, 0.27, 0.55, 0.83, 0.999])


def free(name, arguments):
    return family(name, **{key: variable(key) for key in arguments})


def log_peer(peer, y):
    return peer.logpmf(y) if hasattr(peer.dist, "pmf") else peer.logpdf(y)


def test_density_matches_scipy_with_known_and_with_free_parameters(name, arguments, peer):
    points = np.append(peer.ppf(LEVELS), [x for x in np.add(peer.support(), [-1, 1]) if np.isfinite(x)])
    wanted = log_peer(peer, points)
    for law in family(name, **arguments), free(name, arguments):
        # SciPy's own error is eps times its largest lgamma.
        assert_allclose(evaluate(law.log_density(Y), {"y": points, **arguments}), wanted, atol=1e-10)
        assert_allclose(evaluate(law.log_density(constant(points)), arguments), wanted, atol=1e-10)


def test_tails_match_scipy_and_the_total_is_one(name, arguments, peer):
    points = np.append(peer.ppf(LEVELS), [peer.ppf(0.5) + 0.01, -np.inf, np.inf])
    below, above = peer.cdf(points), peer.sf(points)
    if name == "hypergeometric":  # SciPy's cdf is NaN between the integers
        below, above = peer.cdf(np.floor(points)), peer.sf(np.floor(points))
    for law in family(name, **arguments), free(name, arguments):
        found = np.exp(Program(law.log_cdf(Y), law.log_survival(Y))({"y": points, **arguments}))
        assert_allclose(found, [below, above], rtol=2e-8, atol=1e-14)
        between = law.log_between(constant([points[1], -np.inf]), constant([points[4], np.inf]))
        at_low = np.exp(log_peer(peer, points[1])) if law.support.is_discrete else 0
        assert_allclose(np.exp(evaluate(between, arguments)), [below[4] - below[1] + at_low, 1], rtol=1e-9)


def test_moments_match_scipy(name, arguments, peer):
    law = free(name, arguments)
    found, wanted = np.array(Program(law.mean(), law.variance())(arguments)), np.array(peer.stats())
    assert (np.isfinite(found) == np.isfinite(wanted)).all()
    assert_allclose(found[np.isfinite(found)], wanted[np.isfinite(wanted)], rtol=1e-8, atol=1e-10)


def test_draws_follow_the_cdf(name, arguments, peer):
    count, points = 4000, peer.ppf(LEVELS[1:-1])
    values = {key: np.full(count // 2, float(x)) for key, x in arguments.items()}
    drawn = free(name, arguments).draw(np.random.default_rng(1), values, count // 2, (2,))
    assert drawn.shape == (count // 2, 2)
    assert_allclose((drawn.reshape(-1, 1) <= points).mean(0), peer.cdf(points), atol=2 / count**0.5)  # 4 sd


def test_three_derivatives_match_differences(name, arguments, peer):
    law, values = free(name, arguments), {"y": peer.ppf(LEVELS[1:-1]), **arguments}
    is_whole = {"n", "population", "draws", "low", "high", "y"} | (
        {"successes"} if name != "negative_binomial" else set()
    )
    for key in values:
        if law.support.is_discrete and key in is_whole:
            continue
        step = 1e-5 * (np.abs(values[key]) + (values[key] == 0)) / (30 if max(arguments.values()) > 1000 else 1)
        for f, orders in (law.log_density(Y), 3), (law.log_survival(Y), 2 if hasattr(law, "log_below") else 1):
            for _ in range(orders - name.startswith("scipy")):
                slope = derivative(f, variable(key))
                ahead, behind = (evaluate(f, {**values, key: values[key] + h}) for h in (step, -step))
                wanted = np.broadcast_to((ahead - behind) / (2 * step), (4,))
                found = np.broadcast_to(evaluate(slope, values), (4,))
                is_finite = np.isfinite(wanted)
                noise = 1e-10 * np.abs(np.nan_to_num(ahead, neginf=0)).max() / np.min(step)
                assert_allclose(found[is_finite], wanted[is_finite], rtol=1e-5, atol=noise + 1e-9, err_msg=key)
                f = slope


def test_bounds_hold_the_density_its_slopes_and_its_tails(name, arguments, peer):
    rng = np.random.default_rng(2)
    for law, moving in (family(name, **arguments), {}), (free(name, arguments), arguments):
        centre = {"y": peer.ppf(rng.random(60)), **moving}
        widths = {
            key: 10 ** rng.uniform(-4, 0.3, 60) * (np.abs(x) + 0.1) * (rng.random(60) < 0.7)
            for key, x in centre.items()
        }
        low, high = ({key: x + side * widths[key] for key, x in centre.items()} for side in (-1, 1))
        inside = {key: low[key] + 2 * widths[key] * rng.random((8, 60)) for key in centre}
        f = law.log_density(Y)
        slopes = [derivative(f, variable(key)) for key in centre]
        has_formulas = name in FAMILIES and hasattr(law, "log_below")
        program = Program(
            f,
            *slopes,
            derivative(slopes[-1], variable(list(centre)[-1])),
            *([law.log_cdf(Y)] if has_formulas else []),
            over=[Y],
        )
        found = program(inside)
        for i, (value, (least, most)) in enumerate(zip(found, program.bounds(low, high), strict=True)):
            slack = 1e-9 * (1 + np.abs(value))
            is_out = np.isfinite(found[0]) & ((value + slack < least) | (value - slack > most))
            assert not is_out.any(), i


def test_a_sum_over_draws_equals_the_sum_of_its_terms(name, arguments, peer):
    rng = np.random.default_rng(3)
    points, weights = peer.rvs(300, random_state=rng).astype(float), rng.integers(1, 5, 300).astype(float)
    first, *_, last = [*arguments] * 2
    for moving in arguments, {first: arguments[first]}, {last: arguments[last]}:
        terms = family(name, **arguments | {key: variable(key) for key in moving}).log_density(constant(points))
        assert_allclose(evaluate(total(terms, weights), moving), weights @ log_peer(peer, points), rtol=1e-10)
