"""A long filter written as a triangular Toeplitz matrix is evaluated as a convolution."""

import numpy as np
import pytest
from scipy import signal

from estcli.graph.arrays import rearrange
from estcli.graph.derivatives import gradient
from estcli.graph.expr import constant, variable
from estcli.graph.matrices import matmul
from estcli.graph.program import Program


@pytest.mark.parametrize("size", [32, 50])
def test_linear_recursion_and_its_derivatives(size):
    t, (x, seed) = np.arange(size), np.random.default_rng(0).normal(size=(2, size))
    pole, inputs = variable("pole"), variable("inputs", (size,))
    y = matmul(np.tri(size) * rearrange(pole**t, lambda v: v[abs(t - t[:, None])]), inputs)
    program = Program(y, *gradient(y, [pole, inputs], constant(seed)))
    assert program.width < size**2
    for p, value, by_pole, by_input in zip([-0.9, 1.1], *program({"pole": [-0.9, 1.1], "inputs": x}), strict=True):
        assert value == pytest.approx(signal.lfilter([1], [1, -p], x), rel=1e-12)
        assert by_pole == pytest.approx(seed @ signal.lfilter([0, 1], [1, -2 * p, p**2], x), rel=1e-11)
        assert by_input == pytest.approx(signal.lfilter([1], [1, -p], seed[::-1])[::-1], rel=1e-12)
