"""Whatever the graph can hold either becomes a formula with the same values, or is cleanly refused."""

import gc
import math
import sys

import numpy as np
import pytest
import sympy as sp

from estcli.distributions.catalogue import FAMILIES
from estcli.distributions.complex_laws import ComplexFamily
from estcli.graph.expr import Expr, Operation, variable
from estcli.graph.program import evaluate as evaluate_graph
from estcli.model.functions import FUNCTIONS, OPERATORS
from estcli.symbolic.budget import Exhausted, limited
from estcli.symbolic.functions import Decimal, NoFormula, evaluate
from estcli.symbolic.translation import ELEMENTWISE, Translator, exact

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
MATRIX = np.array([[2.0, 0.3], [0.3, 1.5]])


def translates(node, values):
    """False for a refusal. Otherwise the formula must have the graph's value."""
    symbols = {name: np.array(sp.symarray(name, np.shape(x)), dtype=object) for name, x in values.items()}
    point = {
        s: np.float64(v) for name, x in values.items() for s, v in zip(symbols[name].flat, np.ravel(x), strict=True)
    }
    try:
        formulas = Translator(symbols).array(node)
        ours = [evaluate(sp.sympify(f), point) for f in formulas.flat]
    except NoFormula:
        return False
    theirs = np.ravel(evaluate_graph(node, {name: np.asarray(x, float)[()] for name, x in values.items()}))
    assert ours == pytest.approx(theirs, rel=1e-9, abs=1e-12, nan_ok=True), node
    return True


def trials(build, choices):
    """The node for each of these argument lists that the builder accepts."""
    for arguments in choices:
        values = {f"a{i}": x for i, x in enumerate(arguments)}
        try:
            node = build(*(variable(name, np.shape(x)) for name, x in values.items()))
            evaluate_graph(node, {name: np.asarray(x, float)[()] for name, x in values.items()})
        except Exception:
            continue
        if (
            isinstance(node, Expr)
            and node.names
            and getattr(getattr(build, "value", 0), "nin", len(values)) == len(values)
        ):
            yield node, values


SCALARS = [[0.4], [0.4, 0.7], [2.0, 1.0], [1.0, 0.4, 0.7], [0.4, -1.0, 0.6, -2.0]]
LISTS = [[[0.4, 0.9, 0.2]], [MATRIX], [MATRIX, [0.43, 0.9]]]
NO_FORMULA = {"median", "sort", "fft"}  # a complex value is never a node of a model


@pytest.mark.parametrize("name", [*FUNCTIONS, *OPERATORS])
def test_each_function_of_the_language(name):
    build = OPERATORS.get(name) or FUNCTIONS[name].build
    counts = (1, 2, 3) if name in OPERATORS or FUNCTIONS[name].count is None else (FUNCTIONS[name].count,)
    verdicts = [translates(*own) for own in trials(build, (x for x in SCALARS + LISTS if len(x) in counts))]
    assert all(verdicts) != (name in NO_FORMULA)


@pytest.mark.parametrize("name", [name for name in FAMILIES if not issubclass(FAMILIES[name], ComplexFamily)])
def test_each_familys_density_and_tails(name):
    family, values = FAMILIES[name], {}
    for i, parameter in enumerate(family.parameters.values()):
        spelling, (domain, *_) = next(iter(parameter.spellings.items()))
        number = 9.0 - 2 * i if domain.is_whole else 0.3 + 0.2 * i
        values[spelling] = [number, [0.3, 0.7], MATRIX][domain.rank]
    if "low" in values:
        values |= {"low": 0.0 if name != "log_uniform" else 0.1, "high": 3.0}
    law = family(**{spelling: variable(spelling, np.shape(x)) for spelling, x in values.items()})
    seen = 1.0 if law.support.is_discrete else 0.6
    values["y"] = [seen, 8.0 if law.support.is_discrete else 0.4] if law.event_shape else seen
    values["y"] = {"pascal": 11.0, "hypergeometric": 4.0}.get(name, values["y"])
    y = variable("y", law.event_shape)
    assert translates(law.log_inside(y), values)
    if not law.event_shape and law.is_proper:
        translates(law.log_cdf(y), values)


def test_the_table_of_operations_is_right_and_has_no_stale_name():
    operations = [x for x in gc.get_objects() if isinstance(x, Operation) and x.name in ELEMENTWISE]
    assert {op.name for op in operations} == set(ELEMENTWISE)
    for op in operations:
        special = {"log_mix": SCALARS[4:], "where": SCALARS[3:4], "either": [[0.4, 0.4]], "log1mexp": [[-0.4]]}
        verdicts = [translates(*own) for own in trials(op, special.get(op.name, SCALARS))]
        assert verdicts and all(verdicts), op.name


@pytest.mark.parametrize(
    "number",
    [
        sp.Rational(37, 100),
        sp.Rational(1, 3),
        sp.sqrt(2) / 3,
        sp.pi**2 / 6,
        sp.log(2 * sp.pi),
        1 - 2 / sp.pi,
        sp.exp(-2),
    ],
)
def test_a_folded_constant_gets_its_exact_form_back(number):
    assert sp.simplify(exact(float(number)) - number) == 0


def test_other_doubles_stay_as_their_digits():
    numbers = np.random.default_rng(0).normal(0, 3, 300).tolist()
    assert all(exact(x).has(Decimal) and evaluate(exact(x), {}) == x for x in numbers)


def test_the_limit_stops_few_calls_on_huge_integers():
    x = sp.ring("x", sp.ZZ)[1]
    with pytest.raises(Exhausted), limited(20_000):
        math.prod([x + 3**5000] * 10_000)


def test_the_limit_stops_a_call_of_sympys_that_would_run_for_minutes():
    x = sp.Symbol("x")
    trace, depth = sys.gettrace(), sys.getrecursionlimit()
    with limited(math.inf):
        with pytest.raises(Exhausted), limited(100_000):
            sp.integrate(sp.exp(sp.sin(x) ** 3) * sp.log(x + sp.sqrt(1 + x**5)) / (1 + sp.tan(x) ** 7), x)
        with pytest.raises(Exhausted), limited(100_000):  # the count goes on after an interruption
            math.prod([sum(sp.ring("a:h", sp.ZZ)[1:])] * 60)
    assert (sys.gettrace(), sys.getrecursionlimit()) == (trace, depth)
