"""`simulate`: the laws of its draws, against scipy.stats, and that each spec reads them back."""

import csv
import io
import json

import numpy as np
import pytest
import yaml
from scipy import stats

import estcli

ROWS = 400
DOSES = np.tile([0.0, 1.0, 2.0, 4.0], ROWS // 4)
ONES = np.ones(ROWS)
UNLIKELY = 1e-3  # a p-value; the draws are seeded


def columns(text):
    rows = list(csv.DictReader(io.StringIO(text)))
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.fixture
def simulated(cli, write_spec, tmp_path):
    """The new columns as text, and the fit of the same spec to them."""

    def simulated(text, old, *arguments):
        with open(tmp_path / "old.csv", "w") as file:
            csv.writer(file).writerows([old, *zip(*old.values(), strict=True)])
        spec = write_spec(text if "data:" in text else f"data: old.csv\n{text}")
        done = cli("simulate", spec, *arguments)
        assert done.exit_code == 0, done.stderr
        (tmp_path / "new.csv").write_text(done.stdout)
        fit = json.loads(cli("ml", spec, "--data", tmp_path / "new.csv", "--format", "json").stdout)
        assert fit["status"] == "ok", fit
        return columns(done.stdout), fit["estimates"]

    return simulated


def test_the_design_stays_and_the_readings_are_new(simulated):
    spec = "prior: {a: flat, b: flat}\nlikelihood: {y: 'normal(a + b*dose, sd=2)'}\nrisk: {at: {a: 1, b: 3}}"
    new, fit = simulated(spec, {"Dose": DOSES, "note": ["x"] * ROWS, "y": ONES})
    dose, y = np.array(new.pop("dose"), float), np.array(new.pop("y"), float)
    assert not new and (dose == DOSES).all()
    assert stats.kstest(y - 1 - 3 * dose, stats.norm(0, 2).cdf).pvalue > UNLIKELY
    assert fit["b"]["value"] == pytest.approx(np.polyfit(dose, y, 1)[0], rel=1e-10)


@pytest.mark.parametrize(
    ("formula", "read"),
    [("log(c)", np.log), ("1/c", np.reciprocal), ("(c - 32)/1.8", lambda c: (c - 32) / 1.8), ("z", np.sqrt)],
)
def test_an_observed_function_of_a_column_is_inverted(simulated, formula, read):
    spec = "let: {z: sqrt(c)}\nprior: {m: flat}\nlikelihood: {y: 'normal(m, sd=0.1)'}\nobservation:\n  y: " + formula
    new, fit = simulated(spec, {"c": ONES}, "--at", "m=2")
    y = read(np.array(new["c"], float))
    assert stats.kstest(y, stats.norm(2, 0.1).cdf).pvalue > UNLIKELY
    assert fit["m"]["value"] == pytest.approx(y.mean(), rel=1e-10)


@pytest.mark.parametrize(
    ("rest", "old", "share"),
    [
        (
            "{y: bernoulli(p)}\nobservation: {y: 'fate == \"+\"'}",
            {"fate": ["+", "-ve"] * 200},
            lambda x: x["fate"].count("+"),
        ),
        ("{y: {pmf: {hit: p, miss: 1 - p}}}", {"y": ["hit"] * ROWS}, lambda x: x["y"].count("hit")),
        (
            "{y: bernoulli(p)}\nobservation: {y: {values: y, counts: n}}",
            {"y": [0, 1], "n": [300, 100]},
            lambda x: x["y"].count("1"),
        ),
        (
            "{y: 'binomial(n, p)'}\nobservation: {y: n - lost}",
            {"n": [300, 100], "lost": [5, 0]},
            lambda x: ROWS - sum(map(int, x["lost"])),
        ),
    ],
)
def test_labels_conditions_and_counts_are_written_as_they_are_read(simulated, rest, old, share):
    new, fit = simulated(f"prior: {{p: 'uniform(0, 1)'}}\nlikelihood: {rest}", old, "--at", "p=0.8")
    assert stats.binomtest(share(new), ROWS, 0.8).pvalue > UNLIKELY
    assert fit["p"]["value"] == pytest.approx(share(new) / ROWS, rel=1e-10)


def test_a_censored_sample_comes_out_exact(simulated):
    spec = """prior: {m: {dist: flat, support: [0, inf]}}
likelihood: {t: exponential(mean=m)}
observation: {t: {values: hours, right_censored: state == "running"}}"""
    new, fit = simulated(spec, {"hours": ONES, "state": ["running", "failed"] * 200}, "--at", "m=50")
    assert set(new["state"]) == {"failed"}
    assert fit["m"]["value"] == pytest.approx(np.array(new["hours"], float).mean(), rel=1e-10)


def test_complex_readings_are_read_back(simulated):
    spec = "prior: {a: flat}\nlikelihood: {y: 'complex_normal(a*1j, var=2)'}\n"
    for observation, old in (("", {"y": ["1+1j"] * ROWS}), ("observation: {y: i + 1j*q}", {"i": ONES, "q": ONES})):
        new, fit = simulated(spec + observation, old, "--at", "a=3")
        q = np.array(new["q"], float) if "q" in new else np.imag(list(map(complex, new["y"])))
        assert stats.kstest(q, stats.norm(3, 1).cdf).pvalue > UNLIKELY
        assert fit["a"]["value"] == pytest.approx(q.mean(), rel=1e-9)


def test_without_true_values_the_unknowns_are_drawn_once_from_the_prior():
    spec = {"prior": {"m": "normal(10, sd=3)"}, "likelihood": {"y": {"dist": "normal(m, sd=0.01)", "size": 5}}}
    sets = [estcli.simulate(spec, seed=seed) for seed in range(100)]
    assert stats.kstest([x.at["m"] for x in sets], stats.norm(10, 3).cdf).pvalue > UNLIKELY
    assert all(np.abs(x.data["y"] - x.at["m"]).max() < 0.06 for x in sets)
    assert (estcli.simulate(spec, seed=7).data["y"] == sets[7].data["y"]).all()


def test_latent_effects_are_shared_within_a_group():
    spec = {
        "prior": {"m": "flat"},
        "latent": {"u": {"dist": "normal(0, sd=5)", "per": "site"}},
        "likelihood": {"y": "normal(m + u[site], sd=0.01)"},
    }
    new = estcli.simulate(spec, data={"site": ["b", "a", "b"]}, at={"m": 100})
    assert new.data["y"] == pytest.approx(100 + new.at["u"][[0, 1, 0]], abs=0.05)


def test_points_are_independent_and_stacked(cli, write_spec):
    spec = write_spec("prior: {m: flat}\nlikelihood: {y: {dist: 'normal(m, sd=1)', size: 200}}")
    new = columns(cli("simulate", spec, "--sweep", "m=0,10").stdout)
    assert new["m"] == ["0"] * 200 + ["10"] * 200
    first, second = np.array(new["y"], float).reshape(2, -1)
    assert stats.pearsonr(first, second).pvalue > UNLIKELY and abs(second.mean() - 10) < 0.3


def test_json_holds_a_matrix_and_lists_of_different_lengths(cli, write_spec, tmp_path):
    spec = write_spec(
        """
        prior: {m: flat}
        likelihood:
          a: {dist: 'normal(m, sd=1)', size: [3, 2]}
          b: {dist: 'normal(m, sd=1)', size: 5}
        """
    )
    assert "FILE.json" in cli("simulate", spec, "--at", "m=1").stderr
    assert cli("simulate", spec, "--at", "m=1", "-o", tmp_path / "new.json").exit_code == 0
    new = json.loads((tmp_path / "new.json").read_text())
    assert estcli.ml(spec, data=tmp_path / "new.json").estimates["m"].value == pytest.approx(
        np.append(new["a"], new["b"]).mean()
    )


@pytest.mark.parametrize(
    ("text", "at", "words"),
    [
        ("likelihood: {y: 'normal(m, sd=1)'}", None, "improper prior"),
        ("likelihood: {y: 'normal(0, sd=m)'}", {"m": -1}, "illegal"),
        ("likelihood: {y: 'normal(m, sd=1)'}\nobservation: {y: y - x}", {"m": 0}, "doesn't determine"),
        ("likelihood: {y: 'normal(m, sd=1)'}\nobservation: {y: y - mean(y)}", {"m": 0}, "wouldn't read back"),
        ("likelihood: {y: 'normal(m, sd=1)'}\ndata: {where: y > 0}", {"m": 0}, "wouldn't read back"),
        (
            "likelihood: {y: 'normal(m, sd=1)'}\nobservation: {y: {values: y, right_censored: y > 1}}",
            {"m": 1},
            "censored",
        ),
    ],
)
def test_what_would_not_be_read_back_is_refused(text, at, words):
    with pytest.raises(estcli.Invalid, match=words):
        estcli.simulate({"prior": {"m": "flat"}} | yaml.safe_load(text), data={"y": DOSES + 1, "x": ONES}, at=at)


def test_the_data_are_never_overwritten(cli, write_spec):
    data = write_spec("y\n1\n2\n", "old.csv")
    spec = write_spec("data: old.csv\nprior: {m: 'normal(0, sd=1)'}\nlikelihood: {y: 'normal(m, sd=1)'}")
    for arguments in (("simulate", spec, "-o", data), ("mmse", spec, "--draws", 5, data)):
        assert "would overwrite" in cli(*arguments).stderr and data.read_text() == "y\n1\n2\n"
