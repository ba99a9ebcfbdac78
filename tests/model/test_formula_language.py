"""Each function and operator, both folded at once and evaluated later as a formula of unknowns."""

import math

import numpy as np
import pytest
from scipy import special
from test_array_functions import CASES as ARRAY_CASES

from estcli.graph.program import evaluate
from estcli.model.functions import FUNCTIONS

x, v, m, k = 0.3, np.array([3.0, -1.5, 2.0, 0.5]), np.array([[4.0, 1.0], [1.0, 3.0]]), 2
CONSTANTS = f"let: {{x: {x}, v: {v.tolist()}, m: {m.tolist()}, k: {k}}}\nprior: {{z: flat}}"
UNKNOWNS = "prior: {x: flat, v: {dist: flat, size: 4}, m: {dist: flat, size: [2, 2]}, k: flat_integer}"
AS_IN_MATH = "exp expm1 log log1p log2 log10 sqrt floor ceil sin cos tan asin acos atan sinh cosh tanh erf erfc lgamma"

CASES = {
    **{f"{name}(x)": getattr(math, name)(x) for name in AS_IN_MATH.split()},
    "ln(x)": math.log(x),
    "abs(v)": abs(v),
    "sign(v)": np.sign(v),
    "round(10*x + 0.7)": 4,
    "atan2(x, -1)": math.atan2(x, -1),
    "sigmoid(v)": special.expit(v),
    "logit(x)": special.logit(x),
    "Phi(v)": special.ndtr(v),
    "Q(10*v)": special.ndtr(-10 * v),
    "Phi_inv(x)": special.ndtri(x),
    "Q_inv(x)": -special.ndtri(x),
    "factorial(k + 3)": 120,
    "choose(10, k)": 45,
    "bessel_i(1, x)": special.i1(x),
    "min(v)": -1.5,
    "max(m)": 4,
    "min(v, x, 0.4)": np.minimum(v, x),
    "max(v, 1)": np.maximum(v, 1),
    "sum(m)": 9,
    "prod(v)": -4.5,
    "mean(v)": 1,
    "median(v)": 1.25,
    "len(v) + len(m)": 6,
    "cumsum(v)": [3, 1.5, 3.5, 4],
    "range(4)*v": [0, -1.5, 4, 1.5],
    "linspace(x, 1.3, 3)": [0.3, 0.8, 1.3],
    "x*ones(2)": [x, x],
    "eye(2) + m": [[5, 1], [1, 4]],
    "diag(v)": np.diag(v),
    "diag(m)": [4, 3],
    "toeplitz(v[:3])": [[3, -1.5, 2], [-1.5, 3, -1.5], [2, -1.5, 3]],
    "transpose([v[:2], v[2:]])": [[3, 2], [-1.5, 0.5]],
    "inv(m)": np.array([[3, -1], [-1, 4]]) / 11,
    "cholesky(m)": [[2, 0], [0.5, math.sqrt(2.75)]],
    "columns(1, v)": np.column_stack([np.ones(4), v]),
    "columns(v)": v[:, None],
    "index(['b', 'a', 'b', 'c'])": [0, 1, 0, 2],
    "index([7, 2, 7])": [0, 1, 0],
    "1 - x/2*3 + -x^2": 1 - x / 2 * 3 - x**2,
    "v^k": v**2,
    "v % 2": [1, 0.5, 0, 0.5],
    "m @ v[:2]": [10.5, -1.5],
    "v @ v": 15.5,
    "m*[1, 10]": [[4, 10], [1, 30]],
    "0 < v <= 2": [0, 0, 1, 1],
    "[v > 2, v >= 2, v == 2, v != 2]": [[1, 0, 0, 0], [1, 0, 1, 0], [0, 0, 1, 0], [1, 1, 0, 1]],
    "[x and 5, x and 0, 0 or x, not x]": [1, 0, 1, 0],
    "log(v) if v > 0 else 0": np.log([3, 1, 2, 0.5]),
    "('a' if x > 0 else 'b') == 'a'": 1,
    "[v[k], v[-1], m[0][1], m[1, k - 1]]": [2, 0.5, 1, 3],
    "v[[3, 0]]": [0.5, 3],
    "v[::-2]": [0.5, -1.5],
    "m[:, 0]": [4, 1],
    "pi*e + 1/inf": math.pi * math.e,
}


@pytest.mark.parametrize("names", [CONSTANTS, UNKNOWNS], ids=["constants", "unknowns"])
@pytest.mark.parametrize("formula", CASES)
def test_value(problem, names, formula):
    model = problem(f'{names}\nlikelihood: {{y: poisson(1)}}\nderived: {{d: "{formula}"}}').model
    value = evaluate(model.derived["d"], {"x": np.float64(x), "v": v, "m": m, "k": np.float64(k)})
    assert np.shape(value) == np.shape(CASES[formula])
    np.testing.assert_allclose(value, CASES[formula], rtol=1e-12)


def test_every_function_has_a_case():
    formulas = " ".join(map(str, [*CASES, *ARRAY_CASES]))
    assert not [name for name in FUNCTIONS if f"{name}(" not in formulas]


def test_a_spec_may_define_a_constants_name(problem):
    model = problem("let: {e: 5}\nprior: {lambda: flat}\nlikelihood: {y: poisson(1)}\nderived: {d: e*lambda}").model
    assert evaluate(model.derived["d"], {"lambda": np.float64(2)}) == 10
