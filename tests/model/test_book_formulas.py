"""Formulas that cancel or overflow in the tails, as a book writes them."""

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

from estcli.graph.program import evaluate

NAMES = {name: getattr(mp, name) for name in ("exp", "log", "sqrt", "pi", "erf", "cosh", "tanh")}
NAMES |= {"Phi": mp.ncdf, "choose": mp.binomial}
BELL = "2*exp(-(y - x)^2)/sqrt(pi)"
# The kind, the formula, the support, the data, and points from one end of the prior's range to the other.
DENSITIES = {
    "decays in a window": ("pdf", "exp(-y/x)/x/(exp(-1/x) - exp(-20/x))", [1, 20], [2, 3, 12], [0, 3, 10, 40, mp.inf]),
    "Planck": ("pdf", "15/pi^4*y^3/x^4/(exp(y/x) - 1)", [0, "inf"], [3, 90, 5], [0, 3, 10, 40, mp.inf]),
    "cut power law": ("pdf", "x*y^(-x - 1)/(2^-x - 7^-x)", [2, 7], [6, 5], [0, 3, 10, mp.inf]),
    "no zeros": ("pmf", "choose(6, y)*x^y*(1 - x)^(6 - y)/(1 - (1 - x)^6)", [1, 6], [1, 2, 1, 3], [0, 1]),
    "no zeros of three": ("pmf", "choose(3, y)*x^y*(1 - x)^(3 - y)/(1 - (1 - x)^3)", [1, 3], [1, 1], [0, 1]),
    "Phi - Phi": ("pdf", "exp(-(y - x)^2/2)/sqrt(2*pi)/(Phi(2 - x) - Phi(-x))", [0, 2], [0.1], [-60, -20, -5, 0, 9]),
    "erf + erf": ("pdf", BELL + "/(erf(2 - x) + erf(x))", [0, 2], [0.1], [-10, -3, 0, 9]),
    "erf - erf": ("pdf", BELL + "/(erf(2 - x) - erf(-x))", [0, 2], [0.1], [-10, -3, 0, 9]),
    "1 + erf": ("pdf", BELL + "/(1 + erf(x))", [0, "inf"], [0.1], [-10, -3, 0, 9]),
    "erf + 1": ("pdf", BELL + "/(erf(x) + 1)", [0, "inf"], [0.1], [-10, -3, 0, 9]),
    "1 - erf": ("pdf", BELL + "/(1 - erf(-x))", [0, "inf"], [0.1], [-10, -3, 0, 9]),
}


def spec(kind, formula, support, data, low, high):
    return f"""
        prior: {{x: {{dist: "normal(0, sd=10)", support: [{low}, {high}]}}}}
        likelihood: {{y: {{{kind}: "{formula}", support: {support}}}}}
        observation: {{y: {data}}}
    """


@pytest.mark.parametrize(("kind", "formula", "support", "data", "points"), DENSITIES.values(), ids=DENSITIES)
def test_posterior_mean(run, kind, formula, support, data, points):
    mirrored = formula.replace("Phi(2 - x) - Phi(-x)", "Phi(x) - Phi(x - 2)")  # which doesn't cancel below 0
    code = compile(mirrored.replace("^", "**"), "formula", "eval")

    def posterior(x):
        with mp.workdps(70):  # enough digits for erf(-10) to differ from -1
            return mp.exp(-x * x / 200) * mp.fprod(eval(code, NAMES, {"x": x, "y": mp.mpf(y)}) for y in data)

    scale = posterior(mp.mpf(points[-2]) + 0.25)
    both = mp.quad(lambda x: mp.mpc(1, x) * posterior(x) / scale, points, method="gauss-legendre", maxdegree=4)
    found = run("mmse", spec(kind, formula, support, data, float(points[0]), float(points[-1])))
    assert found["estimates"]["x"]["value"] == pytest.approx(float(both.imag / both.real), rel=1e-8)


def test_a_window_that_looks_uniform_has_no_best_lifetime(run):
    kind, formula, support, *_ = DENSITIES["decays in a window"]
    assert run("ml", spec(kind, formula, support, [15, 12, 9, 19], 0, "inf"))["reason"] == "not_attained"


def test_a_constant_that_rounds_to_zero_where_it_matters_gives_no_number(run):
    text = spec("pdf", "1/cosh(y - x)^2/(tanh(2 - x) - tanh(-x))", [0, 2], [0.1, 0.02, 0.3], "-inf", "inf")
    assert run("mmse", text)["status"] == "not_converged"


@pytest.mark.parametrize(
    "distinct", ["factorial(x)/factorial(x - 23)/x^23", "exp(lgamma(x + 1) - lgamma(x - 22) - 23*log(x))"]
)
def test_the_days_in_a_year_from_shared_birthdays(run, distinct):
    days = np.arange(23, 500_000)
    likelihood = stats.binom.pmf(5, 10, -np.expm1(sum(np.log1p(-i / days) for i in range(23))))
    text = f"""
        prior: {{x: "flat_integer(23, inf)"}}
        likelihood: {{y: "binomial(n=10, p=1 - {distinct})"}}
        observation: {{y: 5}}
    """
    assert run("ml", text)["estimates"]["x"]["value"] == days[likelihood.argmax()]
    assert run("mmse", text)["estimates"]["x"]["value"] == pytest.approx(likelihood @ days / likelihood.sum(), rel=1e-8)


def test_a_ratio_of_huge_binomial_coefficients_is_a_probability(run):
    text = """
        prior: {x: "flat_integer(1400, inf)"}
        likelihood: {y: "bernoulli(choose(1000, 30)*choose(x - 1000, 370)/choose(x, 400))"}
        observation: {y: 1}
        derived: {pairs: "choose(x, 2)*2"}
    """
    found = run("ml", text)["estimates"]
    assert (found["x"]["value"], found["pairs"]["value"]) == (1000 * 400 // 30, 13333 * 13332)


def test_an_algebraic_link_that_overflows_far_out_has_a_proper_posterior(run):
    text = "prior: {x: flat}\nlikelihood: {y: 'binomial(n=8, p=(1 + x/sqrt(1 + x^2))/2)'}\nobservation: {y: 2}"
    # In p, the posterior is Beta(3/2, 11/2), and x = (2p - 1) / sqrt(4p (1 - p)).
    exact = (mp.beta(2, 5) - mp.beta(1, 6)) / 2 / mp.beta(1.5, 5.5)
    assert run("mmse", text)["estimates"]["x"]["value"] == pytest.approx(float(exact), rel=1e-8)


def test_the_offered_load_from_erlangs_formula_for_many_lines(run):
    blocked = "x^150/factorial(150)/sum(x^range(151)/factorial(range(151)))"
    text = f"prior: {{x: 'flat(0, 600)'}}\nlikelihood: {{y: 'binomial(n=100, p={blocked})'}}\nobservation: {{y: 7}}"
    load = run("ml", text)["estimates"]["x"]["value"]
    assert stats.poisson.pmf(150, load) / stats.poisson.cdf(150, load) == pytest.approx(0.07, rel=1e-9)


def test_a_rise_that_an_overflow_cuts_short_is_no_limit(run):
    text = "prior: {x: 'flat(0, inf)'}\nlikelihood: {y: 'normal((x^150)^(1/150), sd=9)'}\nobservation: {y: 120}"
    assert run("ml", text)["status"] == "not_converged"


@pytest.mark.parametrize(
    ("formula", "exact"),
    [
        ("exp(-x)*x^150/factorial(150)", stats.poisson.pmf(150, 800)),
        ("bessel_i(1, x)/bessel_i(0, x)", mp.besseli(1, 800) / mp.besseli(0, 800)),
        ("x^x/exp(lgamma(x + 1))/exp(x)", stats.poisson.pmf(800, 800)),
        ("sinh(x)/cosh(x + 1)", mp.exp(-1)),
        ("(exp(x) - 1)/(2*exp(x) + 1)", 0.5),
    ],
)
def test_a_derived_quantity_whose_parts_overflow(run, formula, exact):
    text = "prior: {x: flat}\nlikelihood: {y: 'normal(x, sd=1e-7)'}\nobservation: {y: 800}\n"
    text += f"derived: {{g: '{formula}'}}"
    for command in ("ml", "mmse"):
        assert run(command, text)["estimates"]["g"]["value"] == pytest.approx(float(exact), rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("formula", "exact"),
    [
        ("(1 - exp(-x))/x", 1),
        ("(exp(x) - 1)/x", 1),
        ("(1 - cos(x))/x^2", 0.5),
        ("log(1 + x)/x", 1),
        ("log(1 - x)/x", -1),
        ("3*2^(1/x)/(2^(1/x) + 1.5^(1/x))", 3),
        ("(2 + x)^(1/x)/(1 + (2 + x)^(1/x))", 1),
        ("(x - 2)^ceil(3 - x)/(1 + (x - 2)^ceil(3 - x))", 8 / 7),
    ],
)
def test_values_near_a_removable_singularity(problem, formula, exact):
    model = problem(f"prior: {{x: flat}}\nlikelihood: {{y: 'normal({formula}, sd=1)'}}").model
    assert evaluate(model.observed[0].distribution.mean(), {"x": 1e-30}) == pytest.approx(exact, rel=1e-13)


def test_a_saturation_curve_fitted_to_a_straight_line_has_a_rate_of_zero(run):
    t, y = np.array([1, 2, 4, 8]), np.array([1, 2.1, 4.2, 8.9])
    text = f"""
        let: {{t: {t.tolist()}}}
        prior: {{a: flat, b: "flat(0, inf)"}}
        likelihood: {{y: "normal(a*(1 - exp(-b*t))/b, sd=0.1)"}}
        observation: {{y: {y.tolist()}}}
    """
    assert [x["value"] for x in run("ml", text)["estimates"].values()] == pytest.approx([t @ y / (t @ t), 0])


def test_a_hill_curve_over_doses_holds_at_a_steep_slope(problem):
    text = "let: {t: [1, 4]}\nprior: {k: flat, h: flat}\nlikelihood: {y: 'normal(5*t^h/(k^h + t^h), sd=1)'}"
    mean = problem(text).model.observed[0].distribution.mean()
    assert evaluate(mean, {"k": 3.0, "h": 2000.0}) == pytest.approx([0, 5])


@pytest.mark.parametrize(
    ("law", "support", "reference", "y", "x"),
    [
        ("logpmf: 'y*log(x) - x - log(factorial(y))'", [0, "inf"], stats.poisson.logpmf, 190, 200),
        (
            "logpmf: 'log(choose(3000, y)) + y*log(x) + (3000 - y)*log(1 - x)'",
            [0, 3000],
            (stats.binom, 3000),
            1500,
            0.4,
        ),
        (
            "pmf: 'factorial(500)/factorial(y)/factorial(500 - y)*x^y*(1 - x)^(500 - y)'",
            [0, 500],
            (stats.binom, 500),
            70,
            0.1,
        ),
        ("logpdf: 'log(y) - (y^2 + x^2)/2 + log(bessel_i(0, x*y))'", [0, "inf"], stats.rice.logpdf, 90, 91),
        ("logpdf: 'log(2/pi)/2 - (y^2 + x^2)/2 + log(cosh(x*y))'", [0, "inf"], stats.foldnorm.logpdf, 90, 91),
        (
            "logpdf: '-(y - x)^2/2 - log(2*pi)/2 - log(Phi(x))'",
            [0, "inf"],
            lambda y, x: stats.truncnorm.logpdf(y, -x, np.inf, x),
            0.1,
            -50,
        ),
    ],
)
def test_logarithms_of_what_no_double_holds(run, law, support, reference, y, x):
    exact = reference[0].logpmf(y, reference[1], x) if isinstance(reference, tuple) else reference(y, x)
    text = (
        f"prior: {{x: {{pmf: {{{x}: 1}}}}}}\nlikelihood: {{y: {{{law}, support: {support}}}}}\nobservation: {{y: {y}}}"
    )
    assert run("ml", text)["log_likelihood"] == pytest.approx(exact, rel=1e-10)


@pytest.mark.parametrize(
    ("formula", "exact"),
    [
        ("factorial(365)/factorial(342)/365^23", mp.ff(365, 23) / 365**23),
        ("log(3*choose(2000, 1000)/7)", mp.log(3 * mp.binomial(2000, 1000) / 7)),
        ("choose(1500, 700)*choose(1500, 800)/choose(3000, 1500)", stats.hypergeom.pmf(700, 3000, 1500, 1500)),
        ("900^900*exp(-900)/factorial(900)", stats.poisson.pmf(900, 900)),
        ("exp(800)/(2*pi*bessel_i(0, 800))", stats.vonmises.pdf(0, 800)),
        ("1 - Phi(9)", stats.norm.sf(9)),
        ("log(Q(50) - Q(51))", mp.log(mp.ncdf(-50) - mp.ncdf(-51))),
        ("Phi(9) - Phi(6)", stats.norm.sf(6) - stats.norm.sf(9)),
        ("1 - exp(-2e-9)", -np.expm1(-2e-9)),
        ("log(cosh(9*x)) + log(Phi(-x))", 3510 - np.log(2) + stats.norm.logcdf(-390)),
        ("2^10 - 1023 + 0^2*exp(x)", 1),
        ("sum(log(factorial([3, 400])))", mp.log(6 * mp.factorial(400))),
        ("sum(x^range(400)/factorial(range(400)))*exp(-x)", stats.poisson.cdf(399, 390)),
    ],
)
def test_constants_past_the_largest_double(problem, formula, exact):
    model = problem(f"prior: {{x: flat}}\nlikelihood: {{y: 'normal({formula}, sd=1)'}}").model
    assert evaluate(model.observed[0].distribution.mean(), {"x": 390.0}) == pytest.approx(
        float(exact), rel=1e-11, abs=0
    )


@pytest.mark.parametrize("formula", ["factorial(200) + 1", "sqrt(choose(2000, 1000))", "exp(1000) - 1"])
def test_a_constant_that_stays_too_large_is_refused(mistakes, formula):
    assert "too large" in mistakes(f"prior: {{x: flat}}\nlikelihood: {{y: 'normal({formula}, sd=1)'}}")[0].message


def test_a_borrowed_family_is_searched_far_from_its_only_mark(run):
    text = "prior: {x: 'flat(0, inf)'}\nlikelihood: {y: 'scipy.pareto(x)'}\nobservation: {y: 1.0001}"
    assert run("ml", text)["estimates"]["x"]["value"] == pytest.approx(1 / np.log(1.0001), rel=1e-8)


def test_a_written_pmf_holds_at_a_fixed_rate_whose_exponential_underflows(run):
    text = """
        likelihood: {y: {pmf: "a^y*exp(-a)/factorial(y)", support: [0, inf]}}
        hypotheses: {low: {given: {a: 900}}, high: {given: {a: 1000}}}
    """
    assert run("lrt", text)["type_i"] == pytest.approx(stats.poisson.sf(100 // np.log(10 / 9), 900), rel=1e-9)


def test_a_cut_normal_that_looks_uniform_has_no_best_spread(run):
    formula = "exp(-(y/x)^2/2)/sqrt(2*pi)/x/(Phi(2/x) - Phi(1/x))"
    assert run("ml", spec("pdf", formula, [1, 2], [1.9, 1.5, 1.7], 0, "inf"))["reason"] == "not_attained"
