import numpy as np
import pytest

from estcli.graph.arithmetic import absolute, floor, guard, log, sin, tan
from estcli.graph.expr import variable
from estcli.univariate.signs import find_breakpoints, find_signs
from estcli.univariate.span import Span

x, inf, nan, pi = variable("x"), np.inf, np.nan, np.pi
LINE = Span(x, -inf, inf)

CASES = {
    "two roots": (x**2 - 2, LINE, [-inf, -(2**0.5), 2**0.5, inf], [1, -1, 1]),
    "a root at an anchor": (x, LINE, [-inf, 0, inf], [-1, 1]),
    "a double root": ((x - 1) ** 2, LINE, [-inf, inf], [1]),
    "a close pair": (x * (x - 200) + 9999.9999, LINE, [-inf, 99.99, 100.01, inf], [1, -1, 1]),
    "cancelling tails": (x**2 - (x - 1) ** 2 - 3, LINE, [-inf, 2, inf], [-1, 1]),
    "zero up to rounding": ((absolute(x) - absolute(x - 0.7)) / 0.3 - 0.7 / 0.3, LINE, [-inf, 0.7, inf], [-1, 0]),
    "steps": (floor(x) - 3, LINE, [-inf, 3, 4, inf], [-1, 0, 1]),
    "a pole": (tan(x), Span(x, 1, 4), [1, pi / 2, pi, 4], [1, -1, 1]),
    "undefined": (log(x), LINE, [-inf, 0, 1, inf], [nan, -1, 1]),
    "a guard": (guard(1, x - 2), LINE, [-inf, 2, inf], [-1, 1]),
    "many roots": (sin(x), Span(x, 1, 1000), [1, *(pi * np.arange(1, 319)), 1000], [1, -1] * 159 + [1]),
}


@pytest.mark.parametrize(("f", "span", "edges", "signs"), CASES.values(), ids=CASES)
def test_the_range_is_cut_at_every_change_of_sign(f, span, edges, signs):
    found = find_signs(f, span, {})
    assert found.sign.tolist() == pytest.approx(signs, nan_ok=True)
    assert found.low == pytest.approx(edges[:-1], rel=1e-11)
    assert found.high == pytest.approx(edges[1:], rel=1e-11)


def test_a_lattice_has_first_and_last_values():
    found = find_signs((x - 1e6) * (x - 7e9 - 0.5), Span(x, 0, inf, step=1), {})
    rows = [(0, 999_999, 1), (1e6, 1e6, 0), (1e6 + 1, 7e9, -1), (7e9 + 1, inf, 1)]
    assert list(zip(found.low, found.high, found.sign, strict=True)) == rows


def test_a_batch_keeps_its_problems_in_order():
    c = np.linspace(-0.9, 50, 2000)
    found = find_signs(x**2 - variable("c"), LINE, {"c": c})
    assert found.owner[found.sign < 0].tolist() == (c > 0).nonzero()[0].tolist()
    assert found.high[found.sign < 0] == pytest.approx(np.sqrt(c[c > 0]), rel=1e-13)


def test_breakpoints_include_a_thin_curved_window():
    y, a = variable("y"), variable("a")
    window = (absolute(y * y - a) < 1e-6) + absolute(y - 5)
    found = find_breakpoints([window], Span(y, 0, np.inf), {"a": np.linspace(2, 3, 20)})
    expected = np.sqrt(np.linspace(2, 3, 20)[:, None] + [-1e-6, 0, 1e-6])
    assert found.singular == pytest.approx(np.column_stack([expected, np.full(20, 5)]), rel=1e-14)
    assert found.is_complete.all()
