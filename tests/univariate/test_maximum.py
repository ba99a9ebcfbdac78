import numpy as np
import pytest

from estcli.distributions.catalogue import make_family
from estcli.graph.arithmetic import (
    absolute,
    cos,
    exp,
    expm1,
    floor,
    guard,
    log,
    log1p,
    maximum,
    minimum,
    remainder,
    sin,
    sqrt,
    tan,
    tanh,
)
from estcli.graph.expr import variable
from estcli.graph.sums import total
from estcli.univariate.maximum import Outcome, find_maximum, find_peaks
from estcli.univariate.span import Span

x, inf = variable("x"), np.inf
LINE, POSITIVE, INTEGERS = Span(x, -inf, inf), Span(x, 0, inf), Span(x, -inf, inf, step=1)

MAXIMA = {
    "smooth": (3 * log(x) - x, POSITIVE, [3]),
    "tiny scale": (3 * log(x) - 1e40 * x, POSITIVE, [3e-40]),
    "huge scale": (3 * log(x) - 1e-40 * x, POSITIVE, [3e40]),
    "flat top": (-((x - 2) ** 4), LINE, [2]),
    "kink": (-absolute(x - 0.3) - x / 2, LINE, [0.3]),
    "jump": ((x >= 0.7) - x**2, LINE, [0.7]),
    "curved jump": (guard(-x, x**3 + x - 10), LINE, [2]),
    "tie": (-((x**2 - 2) ** 2), LINE, [-(2**0.5), 2**0.5]),
    "ties on neighbouring samples": (-((x**3 - 6 * x**2 + 11 * x - 6) ** 2), LINE, [1, 2, 3]),
    "spike through a curved mean": (log(exp(-(x**2)) + 2 * exp(-1e12 * (x**3 - 8e3) ** 2)), LINE, [20]),
    "thousands of peaks": (cos(2000 * np.pi * x) - 1e-3 * (x - 3) ** 2, Span(x, 0, 7.3), [3]),
    "lattice tie": (-((x - 1e9 - 0.5) ** 2), INTEGERS, [1e9, 1e9 + 1]),
    "lattice too level for its values": (-(((x - 1e12) / 1e9) ** 2) + 5, INTEGERS, [1e12]),
    "lattice between kinks": (-absolute(x - 10) - absolute(x - 13), INTEGERS, [10, 11, 12, 13]),
    "lattice with a remainder": (-((x - 450) ** 2) / 1e4 + remainder(x, 3), INTEGERS, [449]),
    "shifted lattice": (-((x - 3) ** 2), Span(x, -inf, inf, step=0.25, origin=0.1), [3.1]),
    "table": (-absolute(x), Span(x, -2, 5, values=[5, 2, -2]), [-2, 2]),
}


@pytest.mark.parametrize(("log_f", "span", "exact"), MAXIMA.values(), ids=MAXIMA)
def test_every_global_maximum_is_found_within_its_error(log_f, span, exact):
    best = find_maximum(log_f, span)
    assert best.outcome is Outcome.FOUND and best.is_complete
    assert best.positions == pytest.approx(exact, rel=1e-13, abs=0)
    assert abs(best.positions[0] - exact[0]) <= best.error + 1e-15 * abs(exact[0])


@pytest.mark.parametrize(
    ("log_f", "span", "plateau"),
    [
        (-absolute(x - 1) - absolute(x - 4), LINE, (1, 4)),
        (-(maximum(absolute(x) - 1, 0) ** 2), LINE, (-1, 1)),
        (-((floor(x) - 3456.2) ** 2), LINE, (3456, 3457)),
        (0 * x, Span(x, 2, 5), (2, 5)),
        (guard(0, 5000.5 - absolute(x - 777_777)), Span(x, 1, 1e12, step=1), (772_777, 782_777)),
    ],
)
def test_a_plateau_has_its_ends_and_its_middle(log_f, span, plateau):
    best = find_maximum(log_f, span)
    assert best.plateau == pytest.approx(plateau, rel=1e-13)
    assert best.positions[0] == pytest.approx(np.mean(plateau), abs=1e-9)


@pytest.mark.parametrize(
    ("log_f", "span", "outcome"),
    [
        (log(x) / 100, POSITIVE, Outcome.UNBOUNDED),
        (x, LINE, Outcome.UNBOUNDED),
        (-log(absolute(x - 0.3)) / 2 - x**2, LINE, Outcome.POLE),
        (-log(1 - x**2), Span(x, -1, 1), Outcome.POLE),
        (-log(x * x - 2.6 * x + 1.69) / 4 - x**2, LINE, Outcome.POLE),
        (-log(1 + cos(x)) / 4, Span(x, 0, 5), Outcome.POLE),
        (tanh(x), LINE, Outcome.NOT_ATTAINED),
        (-((1.1 - x / sqrt(1 + x**2)) ** 2), LINE, Outcome.NOT_ATTAINED),
        (-((1.1 - exp(x) / sqrt(1 + exp(2 * x))) ** 2), LINE, Outcome.NOT_ATTAINED),
        (-1 / log(3 + x), POSITIVE, Outcome.NOT_ATTAINED),
        (log(log(3 + x)), POSITIVE, Outcome.UNBOUNDED),
        (log(3 + x) / 1000 - 1 / log(3 + x), POSITIVE, Outcome.UNBOUNDED),
        (-4800 / x, POSITIVE, Outcome.NOT_ATTAINED),
        (log(exp(x) / (1 + exp(x))), LINE, Outcome.NOT_ATTAINED),
        (minimum(x, 1), LINE, Outcome.NOT_IDENTIFIED),
        (sin(x), LINE, Outcome.NOT_IDENTIFIED),
        (sin(x) - maximum(absolute(x) - 50, 0), LINE, Outcome.FOUND),
        (guard(-x, -1 - x**2), LINE, Outcome.IMPOSSIBLE),
        (log(x) - 1e-30 * x, POSITIVE, Outcome.FOUND),
        (x**0.001 - x, POSITIVE, Outcome.FOUND),
    ],
)
def test_no_maximum_is_told_from_its_near_misses(log_f, span, outcome):
    assert find_maximum(log_f, span).outcome is outcome


@pytest.mark.parametrize(
    ("link", "exact"),
    [
        (tanh(x), np.arctanh(1 - 2.0**-30)),
        (1 - exp(-x), 30 * np.log(2)),
        (x / (1 + x), 2**30 - 1),
        (x / sqrt(1 + x**2), 2**14.5),
    ],
)
def test_a_peak_that_rounds_to_the_limit_beyond_it_is_told_by_its_slope(link, exact):
    best = find_maximum(-1 - (1 - 2.0**-30 - link) ** 2, POSITIVE)
    assert abs(best.positions[0] - exact) <= best.error < 1e-4 * exact


@pytest.mark.parametrize(
    ("log_f", "most_error"),
    [
        (-((1.2 + expm1(-x) / x) ** 2), 1e-14),
        (-((1.2 - log1p(x) / x) ** 2), 1e-14),
        (-((0.6 - (1 - cos(x)) / x**2) ** 2), 1e-2),
        (-((0.1 + 1 / tanh(x) - 1 / x) ** 2), 1e-2),
        (-((0.4 - (exp(x) - 1 - x) / x**2) ** 2), 1e-2),
        (-((0.1 + 2 * x / (1 + x**2)) ** 2), 0),
    ],
)
def test_a_supremum_at_an_end_where_the_formula_cancels_is_that_end(log_f, most_error):
    best = find_maximum(log_f, POSITIVE)
    assert (best.positions, best.on_boundary) == ((0,), True) and best.error <= most_error


def test_peaks_narrower_than_the_spacing_of_doubles_tie():
    best = find_maximum(-((tan(x) - 1e8) ** 2), Span(x, 0, 10))
    assert best.positions == pytest.approx(np.arctan(1e8) + np.pi * np.arange(3), rel=1e-14)


def test_a_crossing_that_only_rounding_makes_is_no_tie():
    assert find_maximum(-(((1 + 1 / x) ** x - 2.25) ** 2), POSITIVE).positions == pytest.approx([2])


def test_curvature_is_given_only_where_the_top_is_round():
    assert find_maximum(3 * log(x) - x, POSITIVE).curvature() == pytest.approx(-1 / 3, rel=1e-12)
    for log_f in (-absolute(x) - x**2, -(x**4)):
        assert np.isnan(find_maximum(log_f, LINE).curvature())
    assert find_maximum(sqrt(1 - x**2) * 0 + x, Span(x, -1, 1)).on_boundary


def test_a_regular_maximum_is_found_beside_a_pole():
    best = find_maximum(-2 * log(x) + 3 * x - x**2 / 2, POSITIVE)  # the slope is -(x - 1)(x - 2) / x
    assert best.positions == (0,)
    assert best.regular().positions == pytest.approx([2], rel=1e-14)
    assert find_maximum(-log(x) - x, POSITIVE).regular() is None


def test_a_batch_finds_medians_extremes_and_scales():
    y = variable("y", (4,))
    data = np.random.default_rng(0).random((2000, 4)) * np.logspace(-40, 40, 2000)[:, None]
    for log_f, span, exact in (
        (total(-absolute(y - x)), LINE, np.median(data, 1)),
        (total(guard(-log(x), x - y)), POSITIVE, data.max(1)),
        (total(-0.2 * log(x) - y / x), POSITIVE, 5 * data.mean(1)),
    ):
        peaks = find_peaks(log_f, span, {"y": data[900:1100] if span is LINE else data})
        assert (peaks.outcome == Outcome.FOUND).all()
        assert peaks.position == pytest.approx(exact[900:1100] if span is LINE else exact, rel=1e-9, abs=0)


@pytest.mark.parametrize("model", ["cauchy", "tone"])
def test_a_batch_finds_the_highest_of_many_peaks(model):
    rng, y, t = np.random.default_rng(1), variable("y", (12,)), np.arange(12.0)
    grid = np.linspace(0, 3, 3001)[:, None, None]
    if model == "cauchy":
        data = rng.uniform(0, 3, (200, 12))
        log_f, on_grid = total(-log1p(((y - x) / 0.02) ** 2)), -np.log1p(((data - grid) / 0.02) ** 2).sum(2)
    else:
        data = np.cos(1.1 * t) + 1.5 * rng.normal(size=(200, 12))
        log_f, on_grid = total(-((y - cos(x * t)) ** 2)), -((data - np.cos(grid * t)) ** 2).sum(2)
    assert (find_peaks(log_f, Span(x, 0, 3), {"y": data}).log_value >= on_grid.max(0) - 1e-12).all()


def test_each_problem_of_a_batch_has_its_own_outcome():
    a, high = variable("a"), variable("high")
    given = {"a": np.tile([2.0, -1, 2, 2], 5), "high": np.tile([inf, 9, 1, -1], 5)}
    peaks = find_peaks(a * log(x) - x, Span(x, 0, high), given)
    assert peaks.outcome[:4].tolist() == [Outcome.FOUND, Outcome.POLE, Outcome.FOUND, Outcome.IMPOSSIBLE]
    assert peaks.position[:3] == pytest.approx([2, 0, 1])


def test_a_batch_finds_peaks_that_rounding_has_made_ragged():
    y, counts = variable("y"), 2.0 ** np.arange(4, 53)
    peaks = find_peaks(make_family("scipy.poisson", [x], {}).log_density(y), POSITIVE, {"y": counts})
    assert peaks.position[:20] == pytest.approx(counts[:20], rel=1e-6)
