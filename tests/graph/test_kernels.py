"""A large batch takes other NumPy calls than a small one. Both must give the value of the formula as written."""

import numpy as np
import pytest
from scipy import special

from estcli.graph.arithmetic import chain, exp, log, maximum, softplus, sqrt, square, where
from estcli.graph.arrays import rearrange, sum_last
from estcli.graph.derivatives import gradient
from estcli.graph.expr import constant, reshape, variable
from estcli.graph.matrices import matmul
from estcli.graph.program import Program

BATCHES = [(3,), (5000,), (700, 4), (2, 3000), (1, 900, 1)]


@pytest.mark.parametrize("length", [3, 20, 200])
@pytest.mark.parametrize("batch", BATCHES)
def test_every_layout_gives_the_values_of_the_formula(batch, length):
    rng = np.random.default_rng(length)
    c, m, order = rng.normal(size=length), rng.normal(size=(length, 2)), rng.integers(length, size=(2, 5))
    a, v = variable("a"), variable("v", (length,))
    # `a` lacks the last batch axis, so no array that is made of it alone can hold a result.
    at = {"a": rng.normal(size=(*batch[:-1], 1) if len(batch) > 1 else batch), "v": rng.normal(size=(*batch, length))}
    shared = exp(a * c) + v
    viewed = reshape(shared, (1, length))
    outputs = [
        sum_last(softplus(shared) * v),
        2 * (shared + 1),
        viewed,
        matmul(square(shared), constant(m)),
        rearrange(maximum(shared, a), lambda x: x[order]),
    ]
    before = at["v"].copy()
    s = np.exp(at["a"][..., None] * c) + at["v"]
    expected = [
        (np.logaddexp(0, s) * at["v"]).sum(-1),
        2 * (s + 1),
        s[..., None, :],
        s**2 @ m,
        np.maximum(s, at["a"][..., None])[..., order],
    ]
    for found, right in zip(Program(*outputs)(at), expected, strict=True):
        np.testing.assert_allclose(found, right, rtol=1e-12, atol=1e-13 * np.abs(right).max())
    np.testing.assert_array_equal(at["v"], before)


@pytest.mark.parametrize("length", [3, 200])
def test_zero_times_infinity_is_zero_in_a_large_batch(length):
    x = variable("x", (length,))
    values = np.random.default_rng(0).random((5000, length))
    values[4321, 1] = 0
    terms = chain(x, log(x))
    with np.errstate(all="ignore"):
        (total,) = Program(sum_last(terms))({"x": values})
        (is_low,) = Program(where(terms < 1, 1, 0))({"x": values})  # which would hide a NaN
    np.testing.assert_allclose(total, special.xlogy(values, values).sum(1), rtol=1e-13)
    assert is_low.all()


def test_parts_that_are_written_alike_are_differentiated_once():
    x = variable("x", (50,))
    once, thrice = (sum(sum_last(sqrt(1 + exp(x))) for _ in range(count)) for count in (1, 3))
    programs = [Program(*gradient(f, [x])) for f in (once, thrice)]
    at = np.linspace(-2, 2, 50)
    np.testing.assert_allclose(programs[1]({"x": at})[0], 1.5 * np.exp(at) / np.sqrt(1 + np.exp(at)), rtol=1e-14)
    assert programs[1].work <= programs[0].work + x.size
