"""`latent`, `per`, `reference` and `report` as a user meets them: what is shown, and what is refused."""

import csv
import io

import numpy as np
import pytest
from scipy import stats

ROWS = "site,y\nnorth,1\neast,6\nnorth,3\nwest,4\neast,8\nwest,5\n"
FIXED = """
    data: d.csv
    prior: {mu: flat, d: {dist: flat, per: site, reference: east}}
    likelihood: {y: "normal(mu + d[site], sd=1)"}
    risk: {at: {mu: 0, d: 1}, estimators: {ml: }}
"""
RANDOM = """
    data: d.csv
    prior: {mu: "normal(4, sd=3)"}
    latent: {u: {dist: "normal(0, sd=2)", per: site}}
    likelihood: {y: "normal(mu + u[site], sd=1)"}
"""
Y, SITES = np.array([1, 6, 3, 4, 8, 5]), np.array([0, 1, 0, 2, 1, 2])
SHRUNK = 4 / 4.5 * np.array([-2.5, 2.5, 0])


@pytest.fixture(autouse=True)
def rows(tmp_path):
    (tmp_path / "d.csv").write_text(ROWS)


@pytest.fixture
def sheet(cli, write_spec):
    def sheet(command, spec):
        text = cli(command, write_spec(spec), "--format", "csv").stdout
        return {row["name"]: row for row in csv.DictReader(io.StringIO(text))}

    return sheet


def test_a_reference_is_0_and_no_unknown(run):
    result = run("ml", FIXED)
    d = result["estimates"]["d"]
    assert (d["labels"], d["value"], d["error"][1]) == (["north", "east", "west"], pytest.approx([-5, 0, -2.5]), 0)
    assert result["aic"] == pytest.approx(6 - 2 * result["log_likelihood"])
    assert result["covariance"]["names"] == ["mu", "d[north]", "d[west]"]


@pytest.mark.parametrize(
    ("command", "column", "value"), [("ml", "value", -2.5), ("risk", "mse", 1), ("crlb", "crlb", 1)]
)
def test_rows_are_named_by_label(cli, write_spec, sheet, command, column, value):
    rows = sheet(command, FIXED)
    assert list(rows) == ["mu", "d[north]", "d[east]", "d[west]"]
    assert [float(rows[name][column]) for name in ("d[east]", "d[west]")] == pytest.approx([0, value])
    assert "d[west]" in cli(command, write_spec(FIXED)).stdout


@pytest.mark.parametrize("arguments", [["risk"], ["crlb"], ["ml", "--sweep", "s=1,2"], ["risk", "--sweep", "s=1,2"]])
def test_pictures_are_named_by_label(cli, write_spec, arguments):
    spec = write_spec(FIXED.replace("sd=1", "sd=s") + "    let: {s: 1}")
    drawn = cli(*arguments, spec, "--plot").stdout.rpartition("Method:")[2]
    assert "d[north]" in drawn
    assert "d[west]" in drawn


def test_latent_variables_have_rows_of_their_own(cli, write_spec, sheet):
    rows = sheet("ml", RANDOM)
    assert [row["latent"] for row in rows.values()] == ["", "true", "true", "true"]
    assert [float(rows["u[east]"][column]) for column in ("value", "sd")] == pytest.approx([SHRUNK[1], 2 / 3])
    assert "u[east] 2.222222222 0.666667" in " ".join(cli("ml", write_spec(RANDOM)).stdout.split())


@pytest.mark.parametrize(("mean", "code"), [("20/9", 0), ("2.3", 1)])
def test_check_reads_latent(cli, write_spec, mean, code):
    expect = f"    expect: {{ml: {{latent: {{u: {{value: [-20/9, {mean}, 0], labels: [north, east, west]}}}}}}}}"
    assert cli("check", write_spec(RANDOM + expect)).exit_code == code


@pytest.mark.parametrize("command", ["mmse", "lmmse"])
def test_means_give_a_latent_variable_only_if_it_is_reported(run, command):
    assert list(run(command, RANDOM)["estimates"]) == ["mu"]
    loadings = 4 * np.equal.outer(range(3), SITES)
    expected = loadings @ np.linalg.solve(9 + loadings[SITES] + np.eye(6), Y - 4)
    estimates = run(command, RANDOM + "    report: [u]")["estimates"]
    assert (list(estimates), estimates["u"]["value"]) == (["u"], pytest.approx(expected))


def test_given_sets_a_latent_variable(run):
    cases = "{none: {given: {mu: 4, u: 0}}, some: {given: {mu: 4}}, wide: {given: {mu: 4, u: 'normal(0, sd=5)'}}}"
    scores = run("lrt", f"{RANDOM}    hypotheses: {cases}\n    test: {{rule: aic}}")["scores"]
    covariances = (sd**2 * np.equal.outer(SITES, SITES) + np.eye(6) for sd in (0, 2, 5))
    expected = [stats.multivariate_normal.logpdf(Y - 4, cov=cov) for cov in covariances]
    assert [score["log_likelihood"] for score in scores.values()] == pytest.approx(expected)


def test_ml_names_the_priors_that_it_leaves_out(run):
    assert run("ml", RANDOM)["notes"] == ["`ml` leaves out the prior of `mu`, and keeps only its range."]
    assert run("ml", RANDOM.replace("normal(4, sd=3)", "uniform(0, 9)"))["notes"] == []


def test_the_explanation_has_the_integral(run):
    assert "  f(y | mu) = integral over u of exp(h)," in run("ml", RANDOM, "--explain")["explanation"]["Computed"]


@pytest.mark.parametrize(("command", "reason"), [("ml", "not_identified"), ("map", "unbounded")])
def test_effects_under_prior_suggest_latent(run, command, reason):
    spec = """
        data: d.csv
        prior: {mu: flat, tau: "flat(0, inf)", u: {dist: "normal(0, sd=tau)", per: site}}
        likelihood: {y: "normal(mu + u[site], sd=5)"}
    """
    result = run(command, spec)
    assert (result["reason"], "move it to `latent`" in result["message"]) == (reason, True)


@pytest.mark.parametrize(
    ("latent", "mean", "cause"),
    [
        ("w: flat", "m", "`w` is infinite"),
        ("c: flat, w: {dist: flat, per: site}", "m + c + w[site]", "`reference: first`"),
        ("w: 'flat(0, inf)'", "m + 1/(1 + w)", "`w` is infinite"),
        ("w: {dist: flat, per: site}", "m + exp(w[site])", "`w` is infinite"),
        ("w: {pdf: 1/w, support: [0, inf], normalize: true}", "m + w", "`w` is infinite"),
        ("w: {dist: flat, per: site, reference: south}", "m + w[site]", "`south` is no label"),
    ],
)
@pytest.mark.parametrize("command", ["ml", "mmse"])
def test_a_mistake_under_latent_is_located(run, command, latent, mean, cause):
    result = run(
        command, f"data: d.csv\nprior: {{m: flat}}\nlatent: {{{latent}}}\nlikelihood:\n  y: normal({mean}, sd=1)"
    )
    assert (result["status"], result["line"]) == ("invalid", 3)
    assert cause in result["message"]


def test_an_unknown_label_is_located(run):
    result = run("ml", FIXED + "    derived: {gap: 'd[\"nort\"]'}")
    assert result["line"] == 5
    assert result["message"] == "`nort` is no label of `per`. Did you mean `north`?"


@pytest.mark.parametrize("spec", [FIXED, RANDOM])
def test_derive_refuses_what_it_cannot_write(run, spec):
    assert run("derive", spec)["applies"] is False
