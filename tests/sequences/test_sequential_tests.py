"""Wald's test and the CUSUM, against the gambler's ruin, Nyström's method and simulation."""

import math

import numpy as np
import pytest
from scipy import stats


def spec(law, first, second, test, observation=""):
    return (
        f'likelihood:\n  y: "{law}"\n'
        f"hypotheses:\n  a: {{given: {{m: {first}}}}}\n  b: {{given: {{m: {second}}}}}\n"
        f"test: {{{test}}}\n" + (observation and f"observation:\n  y: {observation}\n")
    )


def normal_passage(mean, sd, low, high):
    """The mean draws, and the chance of leaving at the top."""
    nodes, weights = np.polynomial.legendre.leggauss(120)
    x, w = low + (high - low) * (nodes + 1) / 2, weights * (high - low) / 2
    starts = np.append(x, 0)
    kernel = stats.norm.pdf(x - starts[:, None], mean, sd) * w
    first = np.column_stack([np.ones(len(starts)), stats.norm.sf(high - starts, mean, sd)])
    return first[-1] + kernel[-1] @ np.linalg.solve(np.eye(len(x)) - kernel[:-1], first[:-1])


def test_a_ratio_that_lands_on_a_threshold_stops_as_in_the_gamblers_ruin(run):
    result = run("lrt", spec("bernoulli(m)", 0.4, 0.6, "rule: sequential, threshold: [1.5^-3, 1.5^5]"))
    top = [(1 - odds**3) / (1 - odds**8) for odds in (1.5, 1 / 1.5)]
    assert (result["type_i"], result["power"]) == pytest.approx(top, rel=1e-10)
    assert result["mean_draws"] == pytest.approx([(3 - 8 * top[0]) / 0.2, (8 * top[1] - 3) / 0.2], rel=1e-10)


def test_designed_thresholds_have_the_errors_that_were_asked_for(run):
    result = run("lrt", spec("normal(m, sd=2)", 0, 1, "rule: sequential, alpha: 0.01, beta: 0.1"))
    null, alternative = (normal_passage(mean, 0.5, *result["log_threshold"]) for mean in (-0.125, 0.125))
    assert (null[1], 1 - alternative[1]) == pytest.approx((0.01, 0.1), rel=1e-8)
    assert result["mean_draws"] == pytest.approx([null[0], alternative[0]], rel=1e-9)


def test_a_cusum_has_the_run_length_that_was_asked_for(run):
    result = run("lrt", spec("normal(m, sd=1)", 0, 1, "rule: cusum, run_length: 500"))
    draws, alarms = np.transpose([normal_passage(mean, 1, 0, result["log_threshold"]) for mean in (-0.5, 0.5)])
    assert draws / alarms == pytest.approx([500, result["delay"]], rel=1e-8)


@pytest.mark.parametrize(
    ("law", "first", "second", "frozen"),
    [
        ("exponential(mean=m)", 1, 2, lambda m: stats.expon(scale=m)),
        ("laplace(m, 1)", 0, 1, stats.laplace),
        ("poisson(m)", 2, 3, stats.poisson),
        ("binomial(3, m)", 0.1, 0.25, lambda m: stats.binom(3, m)),
    ],
)
def test_other_families_agree_with_simulation(run, law, first, second, frozen):
    result = run("lrt", spec(law, first, second, "rule: sequential, threshold: [0.2, 8]"))
    laws, rng, count = (frozen(first), frozen(second)), np.random.default_rng(1), 20_000
    for true, top in enumerate((result["type_i"], result["power"])):
        y = laws[true].rvs((count, 100), random_state=rng)
        logs = [getattr(each, "logpdf", None) or each.logpmf for each in laws]
        paths = np.cumsum(logs[1](y) - logs[0](y), 1)
        stops = ((paths <= math.log(0.2)) | (paths >= math.log(8))).argmax(1)
        assert (paths[np.arange(count), stops] > 0).mean() == pytest.approx(top, abs=4 * math.sqrt(0.1 / count))
        assert 1 + stops.mean() == pytest.approx(result["mean_draws"][true], abs=4 * stats.sem(stops))


def test_a_draw_that_one_hypothesis_rules_out_ends_the_test(run):
    result = run("lrt", spec("uniform(0, m)", 1, 1.2, "rule: sequential, alpha: 0.01, beta: 0.05"))
    assert (result["type_i"], result["type_ii"]) == pytest.approx((0, 1.2**-17))
    assert result["mean_draws"] == pytest.approx([17, 6 * (1 - 1.2**-17)])


@pytest.mark.parametrize(
    ("test", "draws", "stop"),
    [
        ("rule: sequential, threshold: [exp(-2), exp(2)]", [1, 0, 2.6, -9], (3, "b")),
        ("rule: sequential, threshold: [exp(-2), exp(2)]", [-1.5], (1, "a")),
        ("rule: sequential, threshold: [exp(-2), exp(2)]", [1, 0], (None, None)),
        ("rule: cusum, threshold: exp(2)", [-50, 1.5, 1.5, 0], (3, "b")),
    ],
)
def test_the_draws_that_were_seen_stop_it_or_not(run, test, draws, stop):
    result = run("lrt", spec("normal(m, sd=1)", 0, 1, test, str(draws)))
    assert (result["stopped_at"], result["decision"]) == stop


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("rule: sequential, threshold: 3", "is [low, high]"),
        ("rule: sequential, threshold: [-2, 2]", "not of its logarithm"),
        ("rule: sequential, alpha: 0.05", "takes `threshold`, or"),
        ("rule: cusum, threshold: 0.5", "must exceed 1"),
        ("alpha: 0.05, beta: 0.1", "goes with `rule: sequential`"),
    ],
)
def test_a_slip_is_named_with_its_line(run, test, words):
    result = run("lrt", spec("normal(m, sd=1)", 0, 1, test))
    assert (result["status"], result["line"]) == ("invalid", 6)
    assert words in result["message"]


def test_the_table_and_the_picture_show_where_it_stopped(cli, write_spec, tmp_path):
    path = write_spec(spec("normal(m, sd=1)", 0, 1, "rule: cusum, threshold: exp(2)", "[0, 1.5, 1.5, 0]"))
    assert "b, at draw 3" in cli("lrt", path, "--save-plot", tmp_path / "path.svg").stdout
    assert "stopped at = 3" in (tmp_path / "path.svg").read_text()
