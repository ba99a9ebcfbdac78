"""`estcli crlb`, against information matrices in closed form."""

import csv
import io

import numpy as np
import pytest
from scipy import special

GAMMA = """
    let: {n: 20}
    prior: {k: "flat(0, inf)", r: "flat(0, inf)"}
    likelihood: {y: {dist: "gamma(k, rate=r)", size: n}}
    derived: {m: k/r, large: k > 1}
    risk: {at: {k: 3, r: 2}}
"""
INFORMATION = 20 * np.array([[special.polygamma(1, 3), -1 / 2], [-1 / 2, 3 / 4]])


def test_the_bound_is_the_inverse_of_the_information(run):
    result = run("crlb", GAMMA)
    assert result["information"]["names"] == ["k", "r"]
    np.testing.assert_allclose(result["information"]["matrix"], INFORMATION, rtol=1e-8)
    exact = dict(zip("krm", [*np.linalg.inv(INFORMATION).diagonal(), 3 / 4 / 20], strict=True))
    for name, bound in exact.items():
        assert abs(result["crlb"][name] - bound) <= result["error"]["crlb"][name] < 1e-6 * bound
    assert result["crlb"]["large"] is None and "`large` has no bound" in result["notes"][0]


def test_true_values_are_set_swept_and_searched(run):
    text = 'prior: {p: "flat(0, 1)"}\nlikelihood: {y: "binomial(n, p)"}\nlet: {n: 10}'
    assert "--at p=1" in run("crlb", text)["message"]
    assert "no unknown" in run("crlb", text, "--at", "q=1")["message"]
    assert [x["crlb"]["p"] for x in run("crlb", text, "--sweep", "p=0.1,0.5")] == pytest.approx([0.009, 0.025])
    found = run("crlb", text, "--at", "p=1/2", "--find", "n=1:1000", "--integer", "--until", "crlb.p=0.0011")
    assert found["set"] == {"n": 228}


def test_a_simplex_keeps_its_total(run):
    text = 'prior: {p: "dirichlet([1, 1, 1])"}\nlikelihood: {y: "multinomial(10, p)"}\nrisk: {at: {p: [0.2, 0.3, 0.5]}}'
    result = run("crlb", text)
    assert result["crlb"]["p"] == pytest.approx([0.016, 0.021, 0.025])
    assert result["information"]["names"] == ["p[0]", "p[1]"]


@pytest.mark.parametrize(
    ("law", "reason"), [("uniform(0, a + b)", "irregular"), ("normal(a*b, sd=1)", "not_identified")]
)
def test_a_model_with_no_bound_says_why(run, law, reason):
    result = run("crlb", f'prior: {{a: flat, b: flat}}\nlikelihood: {{y: "{law}"}}\nrisk: {{at: {{a: 1, b: 2}}}}')
    assert (result["status"], result["reason"]) == ("no_answer", reason)


def test_every_output_has_the_bound(cli, write_spec):
    path = write_spec(GAMMA + "    expect: {crlb: {crlb: {m: 0.0375}, information: {names: [k, r]}}}")
    assert cli("check", path).exit_code == 0
    rows = list(csv.DictReader(io.StringIO(cli("crlb", path, "--format", "csv").stdout)))
    assert [row["name"] for row in rows] == ["k", "r", "m", "large"] and float(rows[2]["crlb"]) == pytest.approx(0.0375)
    for options in (["--explain", "--plot"], ["--sweep", "n=10,20", "--plot"]):
        shown = cli("crlb", path, *options)
        assert shown.exit_code == 0 and "0.0375" in shown.stdout and "0.193649" in shown.stdout
