import numpy as np
import pytest
from scipy import stats

from estcli.graph.program import evaluate

POISSON = "prior:\n  r: flat(0, inf)\nlikelihood:\n  y: poisson(r)\n"
NORMAL = "prior:\n  r: flat\nlikelihood:\n  y: normal(r, sd=2)\n"
poisson, normal = stats.poisson(1.5), stats.norm(1.5, 2)


def log_likelihood(model, **values):
    values = {name: np.float64(value) for name, value in values.items()}
    return sum(evaluate(factor.log_value, values) for factor in model.likelihood_factors())


@pytest.mark.parametrize(
    ("model", "seen", "likelihood"),
    [
        (POISSON, "[0, 3]", poisson.pmf(0) * poisson.pmf(3)),
        (POISSON, "{values: [0, 1, 3], counts: [2, 0, 1]}", poisson.pmf(0) ** 2 * poisson.pmf(3)),
        (POISSON, "{values: [1, 2], right_censored: [0, 1]}", poisson.pmf(1) * poisson.sf(2)),
        (POISSON, "{values: 2, left_censored: 1}", poisson.cdf(2)),
        (POISSON, "{at_least: [1, 3], at_most: [1, inf], counts: [1, 2]}", poisson.pmf(1) * poisson.sf(2) ** 2),
        (NORMAL, "{at_least: [0, 1], at_most: [2, 1]}", (normal.cdf(2) - normal.cdf(0)) * normal.pdf(1)),
        (NORMAL, "{at_most: [0, 1]}", normal.cdf(0) * normal.cdf(1)),
        (NORMAL, "[[1, 2], [3, 1/2]]", normal.pdf([1, 2, 3, 0.5]).prod()),
    ],
)
def test_forms_of_observation(problem, model, seen, likelihood):
    found = log_likelihood(problem(f"{model}observation:\n  y: {seen}").model, r=1.5)
    assert found == pytest.approx(np.log(likelihood), rel=1e-12)


@pytest.mark.parametrize(
    ("rest", "csv", "likelihood"),
    [
        ("", "Y,junk\n1,\n2,?\n", normal.pdf([1, 2]).prod()),
        ("observation: {y: log(y)}", "y\n1\n2\n", normal.pdf(np.log([1, 2])).prod()),
        ("observation: {y: column('Mass (g)')/10}", "Mass (g)\n10\n", normal.pdf(1)),
        ("observation: {y: {values: t, right_censored: on}}", "t,on\n1,TRUE\n2,FALSE\n", normal.sf(1) * normal.pdf(2)),
        ("observation: {y: {values: t, right_censored: on == 0}}", "t,on\n1,False\n", normal.sf(1)),
        ("observation: {y: g == 'b'}", "g\n1\n2\nb\n", normal.pdf([0, 0, 1]).prod()),
        ("observation: {y: index(g)}", "g\n7\n3\n3a\n7\n", normal.pdf([0, 1, 2, 0]).prod()),
    ],
)
def test_observations_from_data(problem, rest, csv, likelihood):
    model = problem(f"data: d.csv\n{NORMAL}{rest}", csv).model
    assert log_likelihood(model, r=1.5) == pytest.approx(np.log(likelihood), rel=1e-12)


def test_a_formula_sees_counts_as_repeated_entries(problem):
    seen = "observation: {y: {values: [0, 1, 5], counts: [3, 0, 1]}}"
    model = problem(f"{POISSON}{seen}\nlet: {{m: mean(y)}}\nderived: {{d: m + len(y)}}").model
    assert model.reported["d"].value == 5 / 4 + 4
    assert log_likelihood(model, r=1.5) == pytest.approx(poisson.logpmf([0, 0, 0, 5]).sum())


def test_only_the_columns_used_drop_rows(problem):
    built = problem(
        """
        data: {file: d.csv, missing: drop}
        prior: {r: flat}
        likelihood: {y: "normal(r*x, sd=e)"}
        """,
        "x,y,E,r,Flat\n1,2,,,\nNA,3,1,1,1\n2,,1,1,1\n3,4,,,\n",
    )
    assert log_likelihood(built.model, r=1) == pytest.approx(stats.norm([1, 3], np.e).logpdf([2, 4]).sum())
    assert built.notes == ["Dropped 2 rows with missing values in d.csv (lines 3, 4)."]


@pytest.mark.parametrize(("yes", "no"), [("yes", "no"), ("A+", "not A"), ("1", "other"), ("01", "10")])
@pytest.mark.parametrize("from_data", [False, True])
def test_labels_choose_among_cases(problem, yes, no, from_data):
    test = problem(
        f"""
        prior: {{state: {{pmf: {{sick: 0.1, well: 0.9}}}}}}
        likelihood:
          y:
            by: state
            cases:
              well: {{pmf: {{{no}: 0.7, {yes}: 0.3}}}}
              sick: {{pmf: {{{yes}: 0.8, {no}: 0.2}}}}
        {"data: d.csv" if from_data else f"observation: {{y: [{yes}, {no}, {yes}]}}"}
        """,
        f"n,y\n1,{yes}\n2,{no}\n3,{yes}\n",
    )
    found = [(h.name, h.probability, np.exp(log_likelihood(h.model))) for h in test.hypotheses]
    assert found == [
        ("sick", pytest.approx(0.1), pytest.approx(0.8 * 0.2 * 0.8)),
        ("well", pytest.approx(0.9), pytest.approx(0.3 * 0.7 * 0.3)),
    ]


def test_a_hypothesis_fixes_ties_or_replaces(problem):
    fixed, tied, replaced = problem("""
        let: {total: a + b}
        prior: {a: flat, b: flat}
        likelihood: {y: "total + 2*normal(0, 1)"}
        observation: {y: 1}
        hypotheses:
          fixed: {given: {a: 0, b: 3}}
          tied: {given: {b: 2*a}}
          replaced: {likelihood: {y: "laplace(a, 1)"}}
    """).hypotheses
    assert [[x.name for x in h.model.unknowns] for h in (fixed, tied, replaced)] == [[], ["a"], ["a"]]
    assert log_likelihood(fixed.model) == pytest.approx(stats.norm(3, 2).logpdf(1))
    assert log_likelihood(tied.model, a=2) == pytest.approx(stats.norm(6, 2).logpdf(1))
    assert log_likelihood(replaced.model, a=2) == pytest.approx(stats.laplace(2).logpdf(1))


def test_costs_are_said_by_true(problem):
    built = problem(NORMAL + "hypotheses: {a: {given: {r: 0}}, b: {}}\ntest: {costs: {false_alarm: 2, miss: 10}}")
    assert built.test.costs.tolist() == [[0, 10], [2, 0]]


def test_sample_moments_divide_by_n_minus_one_and_note_dropped_rows(problem):
    built = problem(
        "moments: {unknown: [x], observed: [y], samples: {file: d.csv, missing: drop}}", "y,x\n0,1\n2,2\n7,\n4,6\n"
    )
    np.testing.assert_allclose(built.moments.mean, [3, 2])
    np.testing.assert_allclose(built.moments.cov, [[7, 5], [5, 4]])
    assert "line 4" in built.notes[0]
