"""`predict`, and specs with no likelihood, against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

X, Y = np.array([0, 1, 2, 4, 5, 7.0]), np.array([1.1, 2.3, 2.6, 5.2, 5.7, 8.4])
CALLS = """
let: {months: [3, 3, 6, 2]}
prior: {r: "gamma(2, rate=0.5)"}
likelihood: {calls: poisson(r*months)}
observation: {calls: [7, 11, 19, 4]}
"""
SITES = """
let: {site: ['"north"', '"south"', '"north"', '"east"', '"south"', '"east"']}
observation: {y: [1, 4, 2, 9, 5, 7]}
"""


def line(mean, at, prior="s: 'log_uniform(0, inf)'", noise="s"):
    return f"""
        let: {{x: {X.tolist()}, z: (x - mean(x))/sd(x), design: "columns(ones(len(x)), x)"}}
        prior: {{a: flat, b: flat, {prior}}}
        likelihood: {{y: "normal({mean}, sd={noise})"}}
        observation: {{y: {Y.tolist()}}}
        level: 0.9
        predict:
          new: {{like: y, at: {{{at}}}}}
    """


def student(at, own_noise):
    """The law of the line at these places, or of new readings there."""
    fit, unit = np.polyfit(X, Y, 1, cov="unscaled")
    rows, variance = np.vander(at, 2), np.square(Y - np.polyval(fit, X)).sum() / 4
    return stats.t(4, rows @ fit, np.sqrt(variance * (own_noise + ((rows @ unit) * rows).sum(1))))


@pytest.mark.parametrize("mean", ["a + b*x", "a + b*z", "a + b*(x - min(x))", "design @ [a, b]"])
def test_the_band_of_a_line_is_the_same_however_its_covariate_is_centred(run, mean):
    result = run("ml", line(mean, "x: [3, 9, 20]"))
    new, law = result["estimates"]["new"], student([3, 9, 20], 0)
    assert new["value"] == pytest.approx(law.mean())
    assert (new["interval_method"], new["interval"]) == ("exact", pytest.approx(np.transpose(law.interval(0.9))))
    assert "the interval is the mean's" in result["notes"][-1]


def test_a_new_reading_on_a_line_is_students_t(run):
    new, law = run("mmse", line("a + b*x", "x: max(x) + 2"))["estimates"]["new"], student([9], 1)
    assert [new["value"], new["sd"]] == pytest.approx([*law.mean(), *law.std()])
    assert new["interval"] == pytest.approx(np.ravel(law.interval(0.9)), rel=1e-5)


def test_a_count_and_an_event_of_it_under_each_estimator(run):
    text = CALLS + "predict: {next: {like: calls, at: {months: 3}}}\nderived: {busy: next > 12}"
    law, found = stats.nbinom(43, 14.5 / 17.5), run("solve", text)["results"]
    mmse, lmmse, ml = (found[command]["estimates"] for command in ("mmse", "lmmse", "ml"))
    assert [mmse["next"][field] for field in ("value", "sd")] == pytest.approx([law.mean(), law.std()])
    assert mmse["next"]["interval"] == list(law.interval(0.95))
    assert mmse["busy"]["value"] == pytest.approx(law.sf(12))
    assert [lmmse["next"][field] for field in ("value", "mse")] == pytest.approx([law.mean(), 12 + 9 * 8 / 29])
    assert [ml["next"]["value"], ml["busy"]["value"]] == pytest.approx([123 / 14, stats.poisson.sf(12, 123 / 14)])
    assert found["map"]["estimates"]["next"]["value"] == pytest.approx(3 * 42 / 14.5)


@pytest.mark.parametrize("command", ["map", "ml", "mmse", "lmmse"])
def test_only_a_prediction_may_be_reported(run, command):
    assert list(run(command, CALLS + "predict: {next: poisson(r)}\nreport: [next]")["estimates"]) == ["next"]


def test_a_sweep_reaches_the_names_under_at(run):
    text = CALLS.replace("let: {", "let: {span: 1, ") + "predict: {next: {like: calls, at: {months: span}}}"
    found = run("ml", text, "--sweep", "span=1,5", "-j", 1)
    assert [x["estimates"]["next"]["value"] for x in found] == pytest.approx([41 / 14, 205 / 14])


def test_a_prediction_that_may_be_illegal_changes_no_estimate(run):
    text = "prior: {m: flat}\nlikelihood: {y: 'normal(m, sd=1)'}\nobservation: {y: 1}\npredict: {n: poisson(m)}"
    result = run("mmse", text)
    assert result["estimates"]["m"]["value"] == pytest.approx(1)
    assert result["estimates"]["n"]["value"] == pytest.approx(stats.truncnorm.mean(-1, np.inf, 1))
    assert "leaves out the 16% where" in result["notes"][-1]
    assert run("ml", text, "--set", "y=-1")["estimates"]["n"] == {"value": None}


@pytest.mark.parametrize(
    "model",
    [
        "prior: {m: {dist: flat, per: site}}\nlikelihood: {y: 'normal(m[site], sd=1)'}",
        "prior: {m: {dist: flat, size: 3}}\nlikelihood: {y: 'normal(m[index(site)], sd=1)'}",
        "prior: {a: flat, b: flat, c: flat}\n"
        """likelihood: {y: 'normal(a + b*(site == "east") + c*(site == "south"), sd=1)'}""",
    ],
)
def test_a_group_is_named_by_its_label(run, model):
    text = SITES + model + "\npredict: {new: {like: y, at: {site: [east, north]}}}"
    assert run("ml", text)["estimates"]["new"]["value"] == pytest.approx([8, 1.5])
    assert "Did you mean `east`" in run("ml", text.replace("[east,", "[eest,"))["message"]


def test_a_new_group_and_an_old_one_under_random_effects(run):
    text = SITES + (
        "prior: {mu: flat}\nlatent: {u: {dist: 'normal(0, sd=2)', per: site}}\n"
        "likelihood: {y: 'normal(mu + u[site], sd=1)'}\n"
        "predict:\n  old: {like: y, at: {site: east}}\n  effect: normal(0, sd=2)\n"
        "  new: {like: y, at: {site: east, u: effect}}"
    )
    mu, shrunk = 14 / 3, 14 / 3 + (8 - 14 / 3) * 8 / 9
    for command in ("ml", "mmse"):
        found = run(command, text)["estimates"]
        assert [found[name]["value"] for name in ("old", "new")] == pytest.approx([shrunk, mu])
    assert found["new"]["sd"] == pytest.approx(np.sqrt(4.5 / 3 + 4 + 1))


def test_the_next_label_has_probabilities(run):
    text = """
        prior: {p: "uniform(0, 1)"}
        likelihood: {toss: {pmf: {heads: p, tails: 1 - p}}}
        observation: {toss: [heads, heads, tails, heads]}
        predict: {next: {like: toss}}
    """
    for command, chance in (("mmse", 4 / 6), ("ml", 3 / 4)):
        found = run(command, text)["estimates"]["next"]["probabilities"]
        assert found == pytest.approx({"heads": chance, "tails": 1 - chance})


def test_the_next_class_has_probabilities_beside_its_mean(run):
    text = """
        prior: {p: "dirichlet([1, 1, 1])"}
        likelihood: {k: "multinomial(20, p)"}
        observation: {k: [3, 7, 10]}
        predict: {next: categorical(p)}
    """
    found = run("mmse", text)["estimates"]["next"]
    assert found["probabilities"] == pytest.approx({"0": 4 / 23, "1": 8 / 23, "2": 11 / 23})


def test_the_next_value_below_an_unknown_end(run):
    text = """
        prior: {top: "log_uniform(0, inf)"}
        likelihood: {y: "uniform(0, top)"}
        observation: {y: [2, 5, 3, 1]}
        predict: {next: {like: y}}
    """
    found = run("mmse", text)["estimates"]["next"]
    assert [found["value"], found["median"]] == pytest.approx([5 * 4 / 3 / 2, 5 * 0.5 / 0.8], rel=1e-5)


def test_a_forecast_from_the_last_state_of_a_chain(run):
    text = """
        prior:
          x[0]: normal(0, sd=3)
          x[k]: normal(x[k-1], sd=1)
        likelihood: {y: "normal(x, sd=2)"}
        observation: {y: [1, 3, 2, 5]}
        predict: {next: "normal(x[-1], var=1 + 4)"}
    """
    steps = np.arange(5)
    joint = 9 + np.minimum.outer(steps, steps) + 4 * np.eye(5)
    gain = np.linalg.solve(joint[:4, :4], joint[4, :4])
    mean, variance = gain @ [1, 3, 2, 5], joint[4, 4] - gain @ joint[4, :4]
    mmse, lmmse = (run(command, text)["estimates"]["next"] for command in ("mmse", "lmmse"))
    assert [mmse["value"], mmse["sd"] ** 2, lmmse["value"], lmmse["mse"]] == pytest.approx([mean, variance] * 2)


def test_a_complex_prediction(run):
    text = """
        let: {pilot: [1, 1j]}
        prior: {h: "complex_normal(0, 1)"}
        likelihood: {y: "complex_normal(h*pilot, 0.5)"}
        observation: {y: [1+1j, -1+2j]}
        predict: {next: {like: y, at: {pilot: -1j}}}
    """
    found = run("mmse", text)["estimates"]["next"]
    assert found["value"] == pytest.approx({"re": 2 / 2.5, "im": -3 / 2.5})
    assert found["sd"] ** 2 == pytest.approx(0.2 + 0.5)


def test_with_no_likelihood_the_prior_is_propagated(run):
    text = "prior: {a: 'normal(1, sd=0.3)', b: 'normal(2, sd=0.4)'}\nderived: {c: exp(a + b)}\n"
    text += "predict: {n: 'normal(a, sd=0.4)'}"
    found, law = run("mmse", text)["estimates"], stats.lognorm(0.5, scale=np.exp(3))
    assert [found["c"]["value"], found["c"]["sd"], found["n"]["sd"]] == pytest.approx([law.mean(), law.std(), 0.5])
    assert found["c"]["interval"] == pytest.approx(law.interval(0.95), rel=1e-5)
    assert run("ml", text)["applies"] is False
    assert run("solve", text)["status"] == "ok"
    assert "no `likelihood`" in run("mmse", text + "\nobservation: {y: 2}")["message"]


def test_a_dose_curve_has_profile_intervals_inside_its_range(run):
    text = """
        let: {dose: [1, 3], n: [20, 20]}
        prior: {a: flat, b: flat}
        likelihood: {dead: "binomial(n, sigmoid(a + b*dose))"}
        observation: {dead: [4, 15]}
        level: 0.95
        predict: {share: {like: dead, at: {dose: [1, 2], n: 1}}}
    """
    found = run("ml", text)["estimates"]["share"]
    assert found["value"] == pytest.approx([0.2, special.expit(special.logit([0.2, 0.75]).mean())])
    falls = stats.binom.logpmf(4, 20, 0.2) - stats.binom.logpmf(4, 20, found["interval"][0])
    assert 2 * falls == pytest.approx([stats.chi2.ppf(0.95, 1)] * 2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CALLS + "predict: {n: {like: call}}", "Did you mean `calls`"),
        (CALLS + "predict: {n: {like: calls, at: {month: 2}}}", "doesn't use `month`"),
        (CALLS + "predict: {n: {at: {months: 2}}}", "needs `like`"),
        (CALLS + "predict: {n: 3*r}", "goes under `derived`"),
        (CALLS + "predict: {n: flat}", "improper"),
        (CALLS + "predict: {r: poisson(2)}", "defined twice"),
        (CALLS.replace("r*months", "r*n") + "predict: {n: poisson(r)}", "comes from `predict`"),
        (line("a + b*x", "x: [1, 2]", "", "w").replace("let: {", "let: {w: [1, 1, 2, 2, 3, 3], "), "the 6 of `w`"),
    ],
)
def test_mistakes_are_located(run, text, words):
    result = run("ml", text)
    assert result["status"] == "invalid" and result["line"] and words in result["message"]
