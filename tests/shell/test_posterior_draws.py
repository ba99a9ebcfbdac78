"""`mmse --draws`, from each kind of measure, against closed forms."""

import csv
import json

import numpy as np
import pytest
import yaml
from scipy import stats

import estcli

COUNT = 4000
UNLIKELY = 1e-3  # a p-value; the draws are seeded
Y = np.array([4.1, 5.3, 3.8, 6.0, 5.1, 4.4])
SQUARES = np.square(Y - Y.mean()).sum()
NORMAL = f"""
prior: {{m: flat, v: {{pdf: 1/v, support: [0, inf], normalize: true}}}}
likelihood: {{y: "normal(m, var=v)"}}
observation: {{y: {Y.tolist()}}}
"""
SHARES = """
prior: {p: "dirichlet(%s)"}
likelihood: {y: "multinomial(10, p)"}
observation: {y: %s}
derived: {x: "p[0]"}
"""
LAWS = {
    "one unknown": (
        "prior: {x: 'beta(2, 1)'}\nlikelihood: {y: geometric(p=x)}\nobservation: {y: 3}",
        "x",
        stats.beta(3, 3),
    ),
    "a rule": (NORMAL, "v", stats.invgamma(2.5, scale=SQUARES / 2)),
    "its linear part": (NORMAL, "m", stats.t(5, Y.mean(), np.sqrt(SQUARES / 30))),
    "two coordinates": (SHARES % ([1, 1, 1], [2, 3, 5]), "x", stats.beta(3, 10)),
    "a sample": (SHARES % ([1] * 6, [2, 3, 1, 0, 0, 4]), "x", stats.beta(3, 13)),
    "blocks": (
        "prior: {r: {dist: exponential(rate=1), size: 3}}\nlikelihood: {y: poisson(r)}\nobservation: {y: [0, 4, 9]}\n"
        "derived: {x: sum(r)}",
        "x",
        stats.gamma(16, scale=0.5),
    ),
    "a leaf": (
        "prior: {r: exponential(rate=1), x: exponential(rate=r)}\nlikelihood: {y: exponential(rate=r)}\n"
        "observation: {y: [1, 2, 4]}",
        "x",
        stats.lomax(4, scale=8),
    ),
    "a prediction": (
        NORMAL + "predict: {x: {like: y}}",
        "x",
        stats.t(5, Y.mean(), np.sqrt(SQUARES / 5 * 7 / 6)),
    ),
    "a closed form": (
        "prior: {b: {dist: 'normal(0, sd=1)', size: 2}}\nlikelihood: {y: 'normal(sum(b), sd=1)'}\nobservation: {y: 3}\n"
        "derived: {x: sum(b)}",
        "x",
        stats.norm(2, np.sqrt(2 / 3)),
    ),
}


@pytest.mark.parametrize(("text", "name", "law"), LAWS.values(), ids=LAWS)
def test_draws_are_distinct_and_follow_the_posterior(text, name, law):
    draws = estcli.mmse(yaml.safe_load(text), draws=COUNT).draws[name]
    assert draws.shape == (COUNT,) and len(set(draws)) > 0.99 * COUNT
    assert stats.kstest(draws, law.cdf).pvalue > UNLIKELY
    assert stats.spearmanr(draws[1:], draws[:-1]).pvalue > UNLIKELY


def test_the_unknowns_of_a_draw_go_together():
    draws = estcli.mmse(yaml.safe_load(NORMAL), draws=COUNT).draws
    assert stats.kstest((draws["m"] - Y.mean()) / np.sqrt(draws["v"] / 6), "norm").pvalue > UNLIKELY


def test_a_list_of_labels_is_drawn_given_the_rest():
    spec = {
        "prior": {"w": "beta(1, 1)", "z": {"dist": "bernoulli(w)", "size": 12}},
        "likelihood": {"y": "normal(0*z, sd=1)"},
        "observation": {"y": [0] * 12},
    }
    ones = estcli.mmse(spec, draws=COUNT).draws["z"].sum(1).astype(int)
    assert stats.chisquare(np.bincount(ones, minlength=13)).pvalue > UNLIKELY  # beta-binomial(12, 1, 1) is uniform


def test_the_file_has_a_column_for_each_entry_and_the_result_is_unchanged(cli, write_spec, tmp_path):
    write_spec("site,y\nn,1\ns,5\nn,3\n", "y.csv")
    spec = write_spec("""
        data: y.csv
        prior: {a: flat, d: {dist: flat, per: site, reference: first}, k: {pmf: {"=up": 0.5, down: 0.5}}}
        likelihood: {y: "normal(a + d[site], sd=1)"}
    """)
    done = cli("mmse", spec, "--draws", 500, tmp_path / "draws.csv", "--format", "json")
    assert json.loads(done.stdout) == json.loads(cli("mmse", spec, "--format", "json").stdout)
    rows = list(csv.DictReader((tmp_path / "draws.csv").read_text().splitlines()))
    assert len(rows) == 500 and list(rows[0]) == ["a", "d[n]", "d[s]", "k"]
    assert {row["d[n]"] for row in rows} == {"0"} and {row["k"] for row in rows} == {"'=up", "down"}
    assert stats.kstest([float(row["d[s]"]) for row in rows], stats.norm(3, 1.5**0.5).cdf).pvalue > UNLIKELY


def test_a_sweep_stacks_its_draws(cli, write_spec, first, tmp_path):
    cli("mmse", write_spec(first), "--sweep", "y=1,9", "--draws", 300, tmp_path / "draws.csv")
    y, x = np.loadtxt(tmp_path / "draws.csv", delimiter=",", skiprows=1).T
    assert len(y) == 600 and all(stats.kstest(x[y == k], stats.beta(3, k).cdf).pvalue > UNLIKELY for k in (1, 9))


def test_too_many_draws_are_refused_at_once(first):
    with pytest.raises(estcli.Invalid, match="may hold"):
        estcli.mmse(yaml.safe_load(first), draws=10**9)
