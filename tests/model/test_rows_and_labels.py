"""Which rows and entries a spec picks, and what it makes of labels, dates and censored cells."""

import json
import math

import pytest
from scipy import optimize, stats

LOTS = "lot,t,y,ok\nA,0,1,TRUE\nB,0,10,TRUE\nA,1,2,FALSE\nB,1,30,FALSE\nA,2,6,TRUE\n"
MEAN = "prior: {m: flat}\nlikelihood:\n  y: normal(m, sd=1)\n"
SLOPE = "prior: {m: flat}\nlikelihood:\n  y: normal(m*x, sd=1)\n"
LISTS = "let:\n  v: [10, 12, 20, 22]\n  g: [0, 0, 1, 1]\n  M: [[1, 2], [3, 4], [5, 6], [7, 9]]\n  late: g == 1\n"


@pytest.fixture
def fit(run, tmp_path):
    """`fit(spec, d=text)` runs ml beside d.csv."""

    def fit(spec, *arguments, command="ml", **files):
        for name, text in files.items():
            (tmp_path / (name.replace("_", ".") if "_" in name else f"{name}.csv")).write_text(text, encoding="utf-8")
        return run(command, spec, *arguments)

    return fit


def value(result, name="m"):
    assert result["status"] == "ok", result["message"]
    return result["estimates"][name]["value"]


def message(result):
    assert result["status"] == "invalid", result
    return result["message"]


@pytest.mark.parametrize(
    ("formula", "mean"),
    [
        ("v[g == 1]", 21),
        ("v[late]", 21),
        ("v[not late]", 11),
        ("v[late or v < 11]", 52 / 3),
        ("v[10 < v <= 20]", 16),
        ("v[1:][late[1:]]", 21),
        ("M[late, :][:, 1]", 7.5),
        ("M[late, 0]", 6),
        ("M[late, M[0] > 1]", 7.5),
        ("M[M > 6]", 8),
        ("v[g]", 11),
        ("v[1*late]", 11),
    ],
)
def test_a_condition_picks_the_entries_where_it_holds(fit, formula, mean):
    assert value(fit(f"{LISTS}{MEAN}observation:\n  y: {formula}\n")) == pytest.approx(mean)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [("v[g > 5]", "no entry"), ("v[1:][late]", "There are 3"), ("v[v[0] > 1]", "v[1] if"), ("v[v > m]", "`m`")],
)
def test_a_condition_is_never_a_list_of_indices(fit, formula, cause):
    assert cause in message(fit(f"{LISTS}{MEAN}derived:\n  d: m + sum({formula})\nobservation: {{y: 1}}\n"))


@pytest.mark.parametrize(
    ("name", "text"), [("d.csv", LOTS), ("d.json", '{"y": [1, 10, 2, 30, 6], "ok": [true, true, false, false, true]}')]
)
def test_a_column_of_flags_is_a_condition(fit, name, text):
    spec = f"data: {name}\n{MEAN}observation:\n  y: y[ok]\n"
    assert value(fit(spec, **{name.replace(".", "_"): text})) == pytest.approx(17 / 3)


@pytest.mark.parametrize(
    ("where", "mean"), [('lot == "A"', 3), ('lot == "A" and t > 0', 4), ("not ok", 16), ("y < 2*mean(y)", 4.75)]
)
@pytest.mark.parametrize("command", ["ml", "map", "mmse"])
def test_where_chooses_rows(fit, where, mean, command):
    result = fit(f"data: {{file: d.csv, where: {where}}}\n{MEAN}", d=LOTS, command=command)
    assert value(result) == pytest.approx(mean)
    assert "of the 5 rows in d.csv" in result["notes"][0]


@pytest.mark.parametrize(
    ("where", "cause"), [("t", "condition"), ("1 > 0", "condition"), ('lot == "C"', "no row"), ("z > 0", "`z`")]
)
def test_where_is_a_condition_that_some_row_meets(fit, where, cause):
    assert cause in message(fit(f"data: {{file: d.csv, where: {where}}}\n{MEAN}", d=LOTS))


def test_a_sweep_moves_where(fit):
    spec = f"data: {{file: d.csv, where: t >= first}}\nlet: {{first: 0}}\n{MEAN}"
    assert [value(x) for x in fit(spec, "--sweep", "first=0,1,2", d=LOTS)] == pytest.approx([9.8, 38 / 3, 6])


def test_rows_that_where_leaves_out_may_hold_anything(fit):
    table = "lot,y\nA,1\nB,\nB,broken\nA,2\nA,6\nAll,9\n"
    assert value(fit(f'data: {{file: d.csv, where: lot == "A"}}\n{MEAN}', d=table)) == pytest.approx(3)


def test_a_gap_in_a_condition_is_dropped_or_refused(fit):
    table = "t,y\n1,1\n,50\n2,\n0,70\n3,5\n"
    assert "line 3" in message(fit(f"data: {{file: d.csv, where: t > 0}}\n{MEAN}", d=table))
    result = fit(f"data: {{file: d.csv, where: t > 0, missing: drop}}\n{MEAN}", d=table)
    assert value(result) == pytest.approx(3)
    assert "(lines 3, 4)" in result["notes"][1]


def test_other_data_keep_the_condition(fit, tmp_path):
    spec = f'data: {{file: absent.csv, where: lot == "B"}}\n{MEAN}'
    assert value(fit(spec, "--data", tmp_path / "d.csv", d=LOTS)) == pytest.approx(20)


def test_where_chooses_the_samples_of_moments(fit):
    spec = 'moments: {unknown: [t], observed: [y], samples: {file: d.csv, where: lot == "A"}}\nobservation: {y: 3}'
    assert value(fit(spec, d=LOTS, command="lmmse"), "t") == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "x", "y"),
    [
        ("missing: drop", "x\n1\n\n3\n4\n5\n", "y\n2\n4\n6\n\n10\n"),
        ("missing: drop", "i,x\n1,1\n2,NA\n3,3\n4,4\n", "j,y\n1,2\n2,4\n3,NA\n4,8\n"),
        ("where: x != 2", "x\n1\n2\n3\n", "y\n2\n99\n6\n"),
    ],
)
def test_files_side_by_side_lose_a_row_together(fit, options, x, y):
    assert value(fit(f"data: {{file: [x.csv, y.csv], {options}}}\n{SLOPE}", x=x, y=y)) == pytest.approx(2)


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ("x\n1\n\n3\n4\n", "y\n2\n4\n6\n\n", "4 and 3 rows"),
        ("i,x\n1,1\n,\n3,3\n4,4\n", "j,y\n1,2\n2,4\n,\n4,8\n", "different places"),
    ],
)
def test_files_that_may_have_slipped_are_refused(fit, x, y, cause):
    assert cause in message(fit(f"data: {{file: [x.csv, y.csv], missing: drop}}\n{SLOPE}", x=x, y=y))


def test_separate_samples_keep_their_own_rows(fit):
    spec = f"data: {{file: [x.csv, y.csv], missing: drop}}\n{MEAN}  x: normal(m, sd=1)\n"
    assert value(fit(spec, x="x\n1\nNA\n3\n", y="y\nNA\n5\n11\n")) == pytest.approx(5)


def test_other_data_are_never_ignored(fit, tmp_path):
    spec, other = f"{MEAN}observation:\n  y: [1, 2]\n", ("--data", tmp_path / "d.csv")
    assert "`--data` would be ignored" in message(fit(spec, *other, d=LOTS))
    assert value(fit(f"{MEAN}observation:\n  y: 2*t\n", *other)) == pytest.approx(1.6)


DATES = "day,y\n2024-02-28,1\n2024-03-01 12:00,2\n2024/03/04,6\n"


@pytest.mark.parametrize(
    ("formula", "mean"),
    [
        ('day - date("2024-02-27")', (1 + 3.5 + 6) / 3),
        ("day - start", (1 + 3.5 + 6) / 3),
        ("day - day[0]", 2.5),
        ("max(day) - min(day)", 5),
        ('y[day >= date("2024-03-01")]', 4),
        ('y[day == date("2024-03-04T00:00")]', 6),
        ("index(day)", 1),
        ('24*(date("2024-03-31T03:00+02:00") - date("2024-03-31T00:30:00Z"))', 0.5),
        ('86400e6*(date("2024-03-31 00:00:00.000001") - date("2024-03-31"))', 1),
    ],
)
def test_dates_subtract_to_days(fit, formula, mean):
    spec = f"data: d.csv\nlet: {{start: 2024-02-27}}\n{MEAN}derived:\n  d: m*0 + mean({formula})\n"
    spec = spec.replace("(y[", '(column("y")[')
    assert value(fit(spec, d=DATES), "d") == pytest.approx(mean, rel=1e-12)


@pytest.mark.parametrize(
    ("formula", "table", "cause"),
    [
        ("day", DATES, "A date is not a number"),
        ("2*day", DATES, "A date is not a number"),
        ("day - 2024-10-11", DATES, "A date is not a number"),
        ("y[day > 5]", DATES, "A date is not a number"),
        ('day - date("1/3/2024")', DATES, "not a date"),
        ("day - day[0]", DATES.replace("02-28", "02-30"), "line 2"),
        ("day - day[0]", DATES.replace("2024/03/04", ""), "line 4"),
        ("day - day[0]", DATES.replace("12:00", "12:00Z"), "time zone"),
        ("day - day[0]", "day,y\n01/02/2024,1\n03/02/2024,2\n", "2024-03-01"),
    ],
)
def test_any_other_use_of_a_date_is_refused(fit, formula, table, cause):
    assert cause in message(fit(f"data: d.csv\n{MEAN}observation:\n  y: {formula}\n", d=table))


@pytest.mark.parametrize("table", ["y\n1.5\n<1\n2.9\n>3\n", "i;y\n1;1,5\n2;≤ 1,0\n3;2,9\n4;>=3\n"])
def test_a_cell_with_a_bound_is_a_censored_reading(fit, table):
    def score(m):
        below, above = stats.norm.pdf(1 - m) / stats.norm.cdf(1 - m), stats.norm.pdf(3 - m) / stats.norm.sf(3 - m)
        return 4.4 - 2 * m - below + above

    expected = optimize.brentq(score, 0, 4)
    assert value(fit(f"data: d.csv\n{MEAN}", d=table)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cell", "log_probability"),
    [("<2", stats.poisson(3).logcdf(1)), ("<=2", stats.poisson(3).logcdf(2)), (">2", stats.poisson(3).logsf(2))]
    + [("≥2", stats.poisson(3).logsf(1))],
)
def test_a_bound_on_a_count_is_strict_or_not_as_written(fit, cell, log_probability):
    spec = "data: d.csv\nprior: {m: {pmf: {3: 1}}}\nlikelihood: {y: poisson(m)}\n"
    expected = log_probability + math.log(stats.poisson.pmf(4, 3))
    assert fit(spec, d=f"y\n4\n{cell}\n")["log_likelihood"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "spec",
    [
        f"{MEAN}observation: {{y: log(x)}}",
        SLOPE,
        f"{MEAN}  x: normal(m, sd=1)\nderived: {{d: m - mean(x)}}",
    ],
)
def test_a_censored_cell_is_no_number_elsewhere(fit, spec):
    found = message(fit(f"data: d.csv\n{spec}\n", d="x,y\n1,1\n<2,2\n3,3\n"))
    assert "line 3" in found and "censored" in found


@pytest.mark.parametrize(
    ("observation", "table"),
    [
        ("y", "y\n1\nND\n3\n"),
        ("log(y)", "y\n1\n<2\n3\n"),
        ("y[g == 'a']", "y,g\n1,a\n2,NA\n3,b\n"),
        ("{at_least: y, at_most: z}", "y,z\n1,2\n2,\n3,4\n"),
    ],
)
def test_no_message_advises_dropping_censored_or_unlabelled_rows(fit, observation, table):
    found = message(fit(f"data: d.csv\n{MEAN}observation:\n  y: {observation}\n", d=table))
    assert "line 3" in found and "drop" not in found


@pytest.mark.parametrize("options", ["", ", missing: drop"])
@pytest.mark.parametrize(("table", "mean"), [("g,y\n,1\nx,2\n,5\n", 3), ("g,y\n,1\n,2\n", 1.5)])
def test_a_blank_is_a_label(fit, options, table, mean):
    spec = f'data: {{file: d.csv{options}}}\n{MEAN}observation:\n  y: y[g == ""]\n'
    assert value(fit(spec, d=table)) == pytest.approx(mean)


def test_a_blank_in_an_observed_column_of_labels_is_a_gap(fit):
    spec = "data: {file: d.csv, missing: drop}\nprior:\n  m: uniform(0, 1)\nlikelihood: {y: {pmf: {a: m, b: 1 - m}}}"
    assert value(fit(spec, d="i,y\n1,a\n2,\n3,b\n4,b\n")) == pytest.approx(1 / 3)


@pytest.mark.parametrize("odd", ["Control", "control.", "ｃontrol", "con trol", "<b>control</b>"])
@pytest.mark.parametrize("formula", ['y[g != "control"]', "y[index(g) == 0]"])
def test_a_label_that_is_nearly_another_is_refused(fit, odd, formula):
    table = f"g,y\ncontrol,1\n{odd},2\ntreated,4\ncontrol,3\n"
    spec = f"{MEAN}observation:\n  y: {formula}\n"
    assert "line 3" in message(fit(f"data: d.csv\n{spec}", d=table))
    assert value(fit(f"data: {{file: d.csv, labels: exact}}\n{spec}")) == (3 if "!=" in formula else 2)


def test_naming_both_labels_tells_them_apart(fit):
    spec = f'data: d.csv\n{MEAN}observation:\n  y: y[g == "AA" or g == "Aa" or g != "aa"]\n'
    assert value(fit(spec, d="g,y\nAA,1\nAa,2\naa,9\n")) == pytest.approx(1.5)


def test_a_label_that_no_row_has_gets_a_note(fit):
    result = fit(f'data: d.csv\n{MEAN}observation:\n  y: y[g != "contrl"]\n', d="g,y\ncontrol,1\ntreated,2\n")
    assert result["notes"] == ["No entry has the label `contrl`. Did you mean `control`?"]


def test_the_schema_knows_the_options_of_data(cli):
    jsonschema = pytest.importorskip("jsonschema")
    data = {"file": "d.csv", "where": "t > 0", "totals": "none", "labels": "exact"}
    spec = {"data": data, "let": {"v": {"file": "v.txt", "columns": 1}}, "symbols": ["v"]}
    validator = jsonschema.Draft202012Validator(json.loads(cli("schema").stdout))
    assert validator.is_valid(spec) and not validator.is_valid({"data": data | {"totals": 3}})


@pytest.mark.parametrize(("where", "cause"), [("lot == A", '`"A"`'), ("ok == FALSE", "`not`")])
def test_a_bare_word_in_a_condition_gets_its_fix(fit, where, cause):
    assert cause in message(fit(f"data: {{file: d.csv, where: {where}}}\n{MEAN}", d=LOTS))


def test_a_blank_label_gets_a_note(fit):
    result = fit(f'data: d.csv\n{MEAN}observation:\n  y: y[g != "a"]\n', d="g,y\na,1\n,2\nb,4\n")
    assert result["notes"] == ['`g` is blank in 1 of 3 rows. That is the label "".']
