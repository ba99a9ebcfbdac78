"""The pictures of a fit: its curve, band, residuals, survival and profiles, against closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from estcli.options import Options
from estcli.picture import Picture, Series
from estcli.report.plots.terminal import draw
from estcli.run import Runner
from estcli.spec.reader import read_spec

X, Y = np.array([0, 1, 2, 4, 5, 7.0]), np.array([1.1, 2.3, 2.6, 5.2, 5.7, 8.4])
LINE = f"""
let: {{x: {X.tolist()}, z: x - mean(x), order: [3, 1, 2, 6, 4, 5], bar: 0.2 + 0*x}}
prior: {{a: flat, b: flat, s: "log_uniform(0, inf)"}}
likelihood: {{y: "normal(a + b*z, sd=s)"}}
observation: {{y: {Y.tolist()}}}
derived: {{cube: b^3}}
"""
SLOPE, SQUARES = np.polyfit(X, Y, 1)[0], np.polyfit(X, Y, 1, full=True)[1][0]


@pytest.fixture
def drawn(write_spec):
    def drawn(command, text, **options):
        runner = Runner(read_spec(str(write_spec(text))))
        outcome = runner.with_pictures(runner.run(command, Options(**options)), Options(**options))
        return {picture.title: picture for picture in outcome["pictures"]}

    return drawn


def named(picture, label):
    return [series for series in picture.series if series.label == label]


@pytest.mark.parametrize(("command", "tolerance"), [("ml", 1e-8), ("mmse", 0.05)])
def test_a_line_has_students_band_and_its_residuals(drawn, command, tolerance):
    picture = drawn(command, LINE)["Fit to y"]
    (line,), (band,) = named(picture, f"{command.upper()} fit"), named(picture, "95% band")
    assert picture.x_label == "x" and len(line.x) > 100
    assert line.y == approx(Y.mean() + SLOPE * (line.x - X.mean()))
    se = np.sqrt(SQUARES / 4 * (1 / 6 + (band.x - X.mean()) ** 2 / (6 * X.var())))
    assert band.y == approx(np.array(stats.t.interval(0.95, 4, line.y, se)), abs=tolerance)
    if command == "ml":
        residuals = Y - Y.mean() - SLOPE * (X - X.mean())
        assert picture.below.series[0].y == approx(residuals / np.sqrt(SQUARES / 6))


def test_profiles_are_true_ones_for_derived_quantities_too(drawn):
    found = drawn("ml", LINE)
    for name, slope_at in (("b", np.positive), ("cube", np.cbrt)):
        curve = found[f"Profile of {name}"].series[0]
        assert curve.y == approx(-3 * np.log1p((slope_at(curve.x) - SLOPE) ** 2 * 6 * X.var() / SQUARES), abs=0.02)
        assert curve.y.min() < -3


def test_an_exact_bound_is_marked_even_with_no_finite_estimate(drawn):
    text = """
        prior: {m: "flat(0, inf)"}
        likelihood: {y: exponential(mean=m)}
        observation: {y: {values: [3, 4, 5], right_censored: 1}}
    """
    (picture,) = drawn("ml", text, level=0.9, side="lower").values()
    assert picture.series[0].y == approx(-12 / picture.series[0].x)
    assert picture.markers == [("exact 90%", approx(12 / np.log(10)))]


def test_plot_x_names_any_list_of_the_rows(drawn, cli, write_spec):
    assert drawn("ml", LINE, plot_x="z")["Fit to y"].series[1].x[0] == approx(-X.mean())
    picture = drawn("ml", LINE, plot_x="order")["Fit to y"]
    assert picture.x_label == "order" and picture.below.series[0].x.tolist() == [3, 1, 2, 6, 4, 5]
    for arguments, words in (
        (["--plot", "--plot-x", "ordr"], "Did you mean `order`"),
        (["--plot", "--plot-x", "a"], "known list"),
        (["--plot-x", "x"], "needs --plot"),
    ):
        result = cli("ml", write_spec(LINE), *arguments, columns=200)
        assert result.exit_code == 2 and words in result.output


def test_each_group_has_a_dose_curve_on_a_log_axis(drawn):
    text = """
        let:
          dose: [1, 10, 1000, 1, 10, 1000]
          n: [10, 20, 10, 10, 20, 10]
          sex: '["f", "f", "f", "m", "m", "m"]'
        prior: {a: {dist: flat, per: sex}}
        likelihood: {dead: "binomial(n, sigmoid(a[sex] + log10(dose)))"}
        observation: {dead: [1, 6, 8, 3, 11, 9]}
    """
    found = drawn("ml", text)
    picture = found["Fit to dead"]
    assert picture.is_log_x and named(picture, "sex = m")[0].y == approx([0.3, 0.55, 0.9])
    for curve, label in zip(named(picture, "ML fit"), "fm", strict=True):
        assert special.logit(curve.y) - np.log10(curve.x) == approx(found[f"Profile of a[{label}]"].markers[0][1])


def test_other_covariates_are_held_and_the_readings_adjusted(drawn):
    text = """
        let: {u: [1, 2, 3, 4, 5], v: [4, 1, 5, 2, 3]}
        prior: {a: flat, b: flat}
        likelihood: {y: "normal(a*u + b*v, sd=1)"}
        observation: {y: 2*u - v}
    """
    picture = drawn("ml", text, plot_x="u")["Fit to y, at v = 3"]
    assert picture.y_label == "y, adjusted" and picture.series[0].y == approx(2 * np.arange(1, 6) - 3)


def test_a_mean_that_ties_rows_together_is_drawn_at_the_rows(drawn):
    text = LINE.replace("a + b*z", "a + b*cumsum(x)")
    (line,) = named(drawn("ml", text)["Fit to y"], "ML fit")
    assert line.y == approx(np.polyval(np.polyfit(X.cumsum(), Y, 1), X.cumsum()))


def test_censored_groups_have_kaplan_meier_beside_their_fits(drawn):
    text = """
        let: {t: [2, 3, 5, 8, 1, 1.5, 2, 4], arm: [0, 0, 0, 0, 1, 1, 1, 1]}
        prior: {a: flat, b: flat}
        likelihood: {y: exponential(mean=exp(a + b*arm))}
        observation: {y: {values: t, right_censored: [0, 1, 0, 1, 0, 0, 0, 0]}}
    """
    picture = next(iter(drawn("ml", text).values()))
    assert named(picture, "arm = 0")[0].y == approx([1, 3 / 4, 3 / 4, 3 / 8, 3 / 8])
    for curve, mean in zip(named(picture, "ML fit"), (18 / 2, 8.5 / 4), strict=True):
        assert curve.y == approx(np.exp(-curve.x / mean))


def test_with_random_effects_the_curve_is_the_populations(drawn):
    text = LINE.replace("a + b*z", "a + b*z + u[pair]").replace("let: {", "let: {pair: [1, 2, 3, 1, 2, 3], ")
    found = drawn("ml", text + "latent: {u: {dist: 'normal(0, sd=1)', per: pair}}")
    a, b = (found[f"Profile of {name}"].markers[0][1] for name in "ab")
    (line,) = named(found["Fit to y"], "ML fit")
    assert line.y == approx(a + b * (line.x - X.mean()))


def test_a_propagated_quantity_shows_its_density(drawn):
    picture = drawn("mmse", "prior: {a: 'normal(0, sd=0.5)'}\nderived: {c: exp(a)}")["Distribution of c"]
    assert picture.series[0].y == approx(stats.lognorm.pdf(picture.series[0].x, 0.5), abs=0.08)


def test_a_terminals_ticks_are_not_rounded_to_other_numbers():
    text = draw([Picture("t", "x", "y", [Series("s", np.array([0, 7.5]), np.array([0.04, 1]))])], 80, False, False)
    assert [line.split()[-1] for line in text.splitlines() if "│ " in line[2:]] == ["1", "0.8", "0.6", "0.4", "0.2"]
