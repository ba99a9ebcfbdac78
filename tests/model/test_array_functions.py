"""The functions of lists, matrices and complex values: against NumPy and SciPy, differences, and their own bounds."""

import numpy as np
import pytest
from scipy import linalg, special

from estcli.errors import Invalid, Location
from estcli.graph.derivatives import directional
from estcli.graph.expr import constant, variable
from estcli.graph.pairs import as_real, split
from estcli.graph.program import Program
from estcli.model.labels import Labels
from estcli.model.scope import Scope
from estcli.spec.data import Data
from estcli.spec.parser import parse_formula

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
V = variable("v", (6,))
LET = {"m": "reshape(v, [2, 3])", "z": "v[:3] + 1j*v[3:]", "s": "outer(v[:3], v[3:]) + diag([4, 5, 6])"}
LET |= {"c": "outer(z, z^2) + diag([9, 8j, 7])", "h": "outer(z, conj(z)) + eye(3)"}
NUMPY = vars(np) | {name: getattr(special, name) for name in ("softmax", "logsumexp")}
NUMPY |= {name: getattr(linalg, name) for name in ("det", "inv", "solve", "toeplitz", "norm")}
NUMPY |= {"conv": np.convolve, "fft": np.fft.fft, "bessel_j": special.jv, "cholesky": np.linalg.cholesky}
REDUCTIONS = "sum prod mean median min max cumsum norm logsumexp"
ENTRYWISE = "real imag conj angle abs exp sqrt log log2 log10 sin cos tan sinh cosh tanh"

# A formula, and where NumPy writes it otherwise, that.
CASES = [
    *(f"{f}(m, axis={axis})" for f in REDUCTIONS.split() for axis in (0, -1)),
    *(f"{f}(z)" for f in ENTRYWISE.split()),
    *(f"{f}(z)" for f in ("sum", "prod", "mean", "cumsum", "diff", "diag", "toeplitz", "norm", "fft")),
    *(f"{f}({m})" for f in ("det", "inv", "trace", "transpose") for m in "sc"),
    *(f"{f}({ab})" for f in ("outer", "kron", "conv") for ab in ("v, v[:2]", "z, z[1:]", "v, z")),
    *("quantile(v, 0.3)", "quantile(m, [0, 0.6, 1], axis=1)", "diff(v, 2)", "diff(m, axis=0)", "kron(m, s)"),
    *("sinc(v)", "sinc(v/50)", "sinc(9*v)", "bessel_j(0, 5*v)", "bessel_j(1.5, v + 3)", "hypot(v, v[0])"),
    *("deg2rad(v)", "rad2deg(v)", "logsumexp(400*v)/400", "softmax(m, axis=0)", "reshape(z, [-1, 1])"),
    *("fft(v, 8)", "fft(m, axis=0)", "solve(s, z)", "solve(c, s)", "cholesky(h)", "c @ z", "prod(c, axis=1)"),
    *("z^3", "z^-2", "z^0.3", "2^z", "z^z", "exp(1j*v)^20", "1/z", "z/(2 - 1j)", "abs(z)^2", "z[1] - v", "-z"),
    *("sort(v)", "sort(v^2)[4]", "sort(v)[-1]", "sort(v)[1:3]^2", "sort(m)", "sort(m, axis=0)"),
    ("softmax(m)", "softmax(m, axis=-1)"),
    ("var(m, axis=1)", "var(m, axis=1, ddof=1)"),
    ("sd(z)", "std(z, ddof=1)"),
    ("cummin(v)", "minimum.accumulate(v)"),
    ("cummax(m, axis=1)", "maximum.accumulate(m, 1)"),
    ("concat(v, 1, z)", "concatenate([v, [1], z])"),
    ("concat(m, 2*m, axis=1)", "hstack([m, 2*m])"),
    ("concat(m, s) + zeros([5, 3])", "vstack([m, s])"),
    ("db2pow(v)", "10^(v/10)"),
    ("pow2db(v + 3)", "10*log10(v + 3)"),
    ("z if v[0] > 0 else 2", "where(v[0] > 0, z, 2)"),
    ("[z[0], 1, 2j]", "array([z[0], 1, 2j])"),
]


def compiled(text, v=V):
    definitions = {name: parse_formula(formula, Location("let")) for name, formula in LET.items()}
    return Scope(Data(), Labels(), definitions | {"v": v}).any_numbers(parse_formula(text, Location("formula")))


def by_numpy(text, v):
    names = NUMPY | {"v": v}
    for name, formula in (*LET.items(), ("result", text)):
        names[name] = eval(formula.replace("^", "**"), names)
    return split(names["result"]) if np.iscomplexobj(names["result"]) else names["result"]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_derivatives_and_bounds(case):
    ours, theirs = (case, case) if isinstance(case, str) else case
    rng = np.random.default_rng(1)
    f, points, direction = as_real(compiled(ours)), rng.uniform(-2, 2, (4, 6)), rng.normal(size=6)
    expected = np.array([by_numpy(theirs, v) for v in points])
    np.testing.assert_allclose(Program(f)({"v": points})[0], expected, rtol=1e-11, atol=1e-13, strict=True)
    np.testing.assert_allclose(as_real(compiled(ours, constant(points[0]))).value, expected[0], rtol=1e-11, atol=1e-13)
    for _ in range(2):
        ((low, high),) = Program(f, over=[V]).bounds({"v": points - 0.1}, {"v": points + 0.1})
        (inside,) = Program(f, over=[V])({"v": points + rng.uniform(-0.1, 0.1, (50, 4, 6))})
        assert np.all((inside >= low - 1e-12) & (inside <= high + 1e-12))
        ahead, behind = (Program(f, over=[V])({"v": points + step * direction})[0] for step in (1e-6, -1e-6))
        f = directional(f, [V], [constant(direction)])
        np.testing.assert_allclose(
            Program(f, over=[V])({"v": points})[0], (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-6
        )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("z < 1", "needs real values"),
        ("max(z)", "needs real values"),
        ("v[1j]", "A real number is needed"),
        ("sum(m, axis=2)", "has no axis 2"),
        ("sum(m, 0)", "An axis is named"),
        ("exp(m, axis=0)", "without names"),
        ("reshape(v, [4, -1])", "can't put 6 values"),
        ("concat(m, v)", "can't join"),
        ("var(1)", "at least two"),
        ("quantile(v, 50)", "from 0 to 1"),
        ("solve(s, v)", "needs 3 values"),
        ("det(m)", "square"),
        ("solve([[1, 1], [1, 1]], [1, 2])", "singular"),
        ("bessel_j(v[0], 1)", "must be fixed"),
        ("zeros([1e5, 1e5])", "too large"),
        ("norm(0, 1)", "Did you mean `normal`"),
        ("2i", "written `2j`"),
        ("j*v", "The imaginary unit is `1j`"),
        ("sofmax(v)", "Did you mean `softmax`"),
        ("xcorr(v)", "`xcorr`. `estcli distributions` lists the distributions and the functions"),
    ],
)
def test_mistakes(text, words):
    with pytest.raises(Invalid, match=words):
        compiled(text)
