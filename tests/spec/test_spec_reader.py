from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml

from estcli.errors import Invalid
from estcli.spec.overrides import with_settings
from estcli.spec.reader import json_schema, parse_spec, read_spec
from estcli.spec.syntax import Array, Label, Name, Number, walk

EXAMPLES = sorted((Path(__file__).parents[2] / "specs").rglob("*.yaml"))
CLEAN = 'title: Café\nprior:\n  θ: {dist: "normal(-1, sd=2*s)", support: [0, inf]}\nobservation:\n  y: [1e-3, -2]\n'


def read(text):
    return parse_spec(text, "spec.yaml")


def mistake(text):
    with pytest.raises(Invalid) as caught:
        read(text)
    return caught.value


@pytest.mark.parametrize(
    "raw",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace(" ", "\u00a0").encode(),
        CLEAN.replace("-", "−").replace("*", "×").encode(),
        CLEAN.replace('"n', "“n").replace(')"', ")”").encode(),
        (CLEAN + "---\n").encode(),
        (CLEAN + "```\n").encode(),
    ],
)
def test_a_saved_spec_reads_as_the_clean_one(tmp_path, raw):
    (tmp_path / "spec.yml").write_bytes(raw)
    spec = read_spec(tmp_path / "spec.yml")
    assert spec.title == "Café"
    assert spec.observation["y"].value.values.values.tolist() == [0.001, -2]
    places = [(part.location.line, part.location.column) for part in walk(spec.prior["θ"].value.form)]
    assert places == [(3, 14), (3, 21), (3, 29), (3, 28), (3, 30)]


def test_merged_keys_give_way_to_a_mappings_own():
    spec = read("prior:\n  a: &base {dist: flat, size: 2}\n  b: {size: 3, <<: *base}\n  c: *base\n")
    assert [(entry.value.form.text, entry.value.size.value) for entry in spec.prior.values()] == [
        ("flat", 2),
        ("flat", 3),
        ("flat", 2),
    ]


@pytest.mark.parametrize("style", [">\n    ", "|-\n    ", "\n    ", "&anchor\n    "])
def test_a_formula_over_several_lines_is_located(style):
    formula = read(f"let:\n  a: {style}one +\n     two\n").let["a"].value
    assert [(name.location.line, name.location.column) for name in formula.arguments] == [(3, 5), (4, 6)]


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        (["no", "on", "null"], Label),
        (["A+", "O-"], Label),
        (["00", "01", "10"], Label),
        (["18-25", "26-40"], Label),
        (["-1", "1e-3"], Number),
    ],
)
def test_table_keys_keep_their_text(keys, kind):
    rows = read(f"prior: {{x: {{pmf: {{{', '.join(f'{key}: 1' for key in keys)}}}}}}}").prior["x"].value.form.rows
    assert [(row.text, type(row.key)) for row in rows] == [(key, kind) for key in keys]


def test_a_declared_label_needs_no_quotes_in_an_observation():
    spec = read("observation: {y: [not sure, A+, fine]}\nlikelihood: {y: {pmf: {not sure: 0.5, A+: 0.3, fine: 0.2}}}")
    assert [type(item) for item in spec.observation["y"].value.values.items] == [Label, Label, Name]


@pytest.mark.parametrize("shape", [(3,), (2, 2), (2000,), (500, 4)])
def test_a_list_of_numbers_is_one_array_that_locates_its_entries(shape):
    values = np.random.default_rng(0).normal(size=shape)
    text = "let:\n  a: " + str(values.tolist()).replace(", ", ",\n   ") + "\n  b: 1\n"
    spec = read(text)
    array = spec.let["a"].value
    assert isinstance(array, Array) and np.array_equal(array.values, values)
    last = array.locate(values.size - 1)
    assert text.splitlines()[last.line - 1][last.column - 1 :].rstrip("]") == str(values.flat[-1])
    assert spec.let["b"].location.line == last.line + 1


@pytest.mark.parametrize(
    ("opening", "between", "closing"),
    [(" &a [", ", ", ",]"), (" [", ", # 1]\r\n   ", "]"), ("\n  - ", "\n  - ", ""), ("\n    - ", " # 2\r\n    - ", "")],
)
def test_a_long_list_is_read_whole_however_it_is_spelt(opening, between, closing):
    text = f"let:\n  a:{opening}{between.join(['.5', '+1', '−2.', '1e+3'] * 100)}{closing}\n  b: 1"
    spec = read(text)
    assert spec.keys["let"].value.value["a"].value.numbers.tolist() == [0.5, 1, -2, 1000] * 100
    place = spec.let["a"].value.locate(398)
    assert text.splitlines()[place.line - 1][place.column - 1 :].startswith("−2.")


@pytest.mark.parametrize("slip", ["1,000", "1 -2", "1e999", "1.2.3", "1,,2"])
@pytest.mark.parametrize(("opening", "between", "closing"), [(" [", ",\n   ", "]"), ("\n  - ", "\n  - ", "")])
def test_a_slip_in_a_long_list_is_found(slip, opening, between, closing):
    text = f"let:\n  a:{opening}{between.join(['1.5'] * 300 + [slip, '2'])}{closing}"
    assert slip in text.splitlines()[mistake(text).location.line - 1]


def test_a_long_list_inside_a_formula_or_expect_keeps_its_items():
    numbers = list(range(400))
    spec = read(f"let:\n  a: sum({numbers})\n  b: {numbers}\nexpect:\n  map: {numbers}\n")
    assert [item.value for item in spec.let["a"].value.arguments[0].items] == numbers
    assert spec.let["b"].value.values.tolist() == numbers
    assert [int(node.value) for node in spec.expect.value["map"].value.value] == numbers


@pytest.mark.parametrize(
    ("text", "line", "column", "advice"),
    [
        ("# nothing\n", 1, 1, "empty"),
        ("- prior: {}\n", 1, 1, "list"),
        ("likelyhood: {}\n", 1, 1, "`likelihood`"),
        ("Prior: {}\n", 1, 1, "`prior`"),
        ("prior:\n  x: {pdf: x, bounds: [0, 1]}\n", 2, 15, "`support`"),
        ("prior:\n  x: flat\n  x: flat\n", 3, 3, "line 2"),
        ("prior:\n  x ~ normal(0, 1)\n", 2, 3, "`~`"),
        ("prior:\n  x ~ normal(0, 1)\n  z: flat\n", 2, 3, "`~`"),
        ("prior:\n  x:flat\n", 2, 3, "space"),
        ("prior\n  x: flat\n", 1, 1, "colon"),
        ("prior:\n\tx: flat\n", 2, 1, "tab"),
        ("likelihood:\n  y | x: flat\n", 2, 3, "name alone"),
        ("prior:\n  x: {dist: normal(0, sd=2)}\n", 2, 13, "quotes"),
        ("prior:\n  x: normal(mean: 0, sd: 2)\n", 2, 17, "`=`"),
        ("let:\n  a: [1, 2]*3\n", 2, 12, "quotes"),
        ("let:\n  a: [1, 2\n", 2, 6, "`]`"),
        ("let:\n  a: [1,000]\n", 2, 9, "leading zero"),
        ("let:\n  a: [1.2 -0.5 -3]\n", 2, 7, "comma"),
        ("let:\n  a: [1.2 0.5]\n", 2, 11, "comma"),
        ("let:\n  a: [1, .nan]\n", 2, 10, "NaN"),
        ("let:\n  a:\n", 2, 3, "no value"),
        ("let: {a: 1,5}\n", 1, 12, "name"),
        ("let:\n  a: !!python/name:os.system\n", 2, 6, "tag"),
        ("let: &a {b: *a}\n", 1, 13, "anchor"),
        ("title: a\x1b[31m\n", 1, 9, "control"),
        ("title: Radar: a test\n", 1, 13, "quotes"),
        ("title: a\n---\ntitle: b\n", 3, 1, "one spec"),
        ("prior:\n  x: {pdf: x, dist: flat}\n", 2, 15, "together"),
        ("prior:\n  x: {size: 3}\n", 2, 3, "`dist`"),
        ("prior:\n  x: {pdf: x, support: [0]}\n", 2, 24, "two ends"),
        ("prior:\n  x: {pmf: {1: 0.5, 1.0: 0.5}}\n", 2, 21, "twice"),
        ("prior:\n  x: {by: z}\n", 2, 3, "`cases`"),
        ("prior:\n  x: {mixture: [{dist: flat}]}\n", 2, 17, "`weight`"),
        ("observation:\n  y: {values: 1, at_most: 2}\n", 2, 18, "together"),
        ("test: {alpha: 0.1, threshold: 2}\n", 1, 20, "together"),
        ("test: {rule: bayes}\n", 1, 14, "`minimax`"),
        ("risk: {estimators: {mle: }}\n", 1, 21, "`ml`"),
        ("moments: {unknown: x, observed: y, mean: {x: 0}, cov: 1}\n", 1, 36, "lacks `y`"),
    ],
)
def test_a_mistake_has_its_place_and_a_fix(text, line, column, advice):
    error = mistake(text)
    assert advice in error.message
    assert (error.location.line, error.location.column) == (line, column)


def test_independent_mistakes_come_together_in_reading_order():
    first = mistake("let: {a: 2x, a: 1}\nprior:\n  x: {pfd: 1}\n  z: exp(\nsied: upper\n")
    assert [error.location.line for error in (first, *first.others)] == [1, 1, 3, 4, 5]


def test_settings_replace_let_names_and_observed_values():
    spec = read("let: {a: 1}\nlikelihood: {y: poisson(a)}\n")
    changed = with_settings(spec, {"a": 2.5, "y": "3"})
    assert (changed.let["a"].value.value, changed.observation["y"].value.values.value) == (2.5, 3)
    assert spec.let["a"].value.value == 1
    with pytest.raises(Invalid, match="Did you mean `a`"):
        with_settings(spec, {"A": 1.0})


def test_the_schema_accepts_every_example():
    jsonschema.Draft202012Validator.check_schema(json_schema())
    validator = jsonschema.Draft202012Validator(json_schema())
    for text in [CLEAN, *(path.read_text(encoding="utf-8") for path in EXAMPLES)]:
        validator.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text", ["priors: {}", "prior: {x: {suport: [0, 1]}}", "side: left", "test: {costs: {miss: 1}}"]
)
def test_the_schema_refuses_what_the_reader_does(text):
    assert not jsonschema.Draft202012Validator(json_schema()).is_valid(yaml.safe_load(text))
    assert mistake(text).location.line == 1
