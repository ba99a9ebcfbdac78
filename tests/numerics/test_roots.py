import numpy as np
import pytest

from estcli.numerics.roots import find_boundaries, find_brackets, find_root, find_roots

CUBES = np.array([1e-9, 0.5, 27.0, 1e12])


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def excess(x, rows):
    return x**3 - CUBES[rows]


@pytest.mark.parametrize("f", [excess, lambda x, rows: (excess(x, rows), 3 * x**2)])
def test_roots_from_expanded_brackets(f):
    bracket = find_brackets(excess, np.zeros(4), 1.0)
    assert bracket.is_found.all()
    assert find_roots(f, bracket.ends, bracket.values) == pytest.approx(np.cbrt(CUBES), rel=1e-14)


def test_a_search_for_a_bracket_stops_at_its_limit():
    bracket = find_brackets(excess, np.zeros(4), 1.0, limit=10.0)
    assert bracket.is_found.tolist() == [True, True, True, False]
    assert bracket.ends[1][-1] == 10


def test_a_noisy_function_is_not_followed_into_its_noise():
    rng, calls = np.random.default_rng(0), []

    def f(x):
        calls.append(x)
        return np.tanh(x - 1) + rng.uniform(-1e-3, 1e-3)

    assert find_root(f, -3, 9, noise=1e-3) == pytest.approx(1, abs=2e-3)
    assert len(calls) < 12


@pytest.mark.parametrize("sections", [2, 16])
def test_boundaries_are_neighbouring_doubles_or_integers(sections):
    edges = np.array([-3e200, -1e-200, 0.0, 0.1, 7e15])
    ends = np.full(5, -np.inf), np.full(5, np.inf)
    inside, outside = find_boundaries(lambda x, rows: x <= edges[rows], *ends, sections=sections)
    assert (inside == edges).all() and (outside == np.nextafter(edges, np.inf)).all()
    ends = np.full(4, 1e6), np.zeros(4)
    found = find_boundaries(lambda n, rows: excess(n, rows) >= 0, *ends, is_integer=True, sections=sections)
    assert np.array(found).tolist() == [[1, 1, 3, 10_000], [0, 0, 2, 9_999]]
