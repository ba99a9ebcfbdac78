import os
import random
import re
from pathlib import Path

import pytest

from estcli.errors import Failure, Invalid
from estcli.graph.expr import MAX_ELEMENTS
from estcli.model.build import build_problem
from estcli.model.formulas import MAX_DEPTH
from estcli.spec.overrides import with_settings

COUNT = "prior:\n  r: flat(0, inf)\nlikelihood:\n  y: poisson(r)\n"


def with_prior(law):
    return f"prior:\n  x: {law}\nlikelihood:\n  y: normal(x, 1)\nlet: {{w: 1, t: [1, 2]}}"


@pytest.mark.parametrize(
    ("law", "marked", "advice"),
    [
        ("norm(0, 1)", "norm", "`normal`"),
        ("gaussian(0, 1)", "gaussian", "`normal`"),
        ("Normal(0, 1)", "Normal", "`normal`"),
        ("N(0, 4)", "N", "sd|var"),
        ("Exp(2)", "Exp", "`exponential`"),
        ("normal", "normal", "arguments"),
        ("Flat", "Flat", "`flat`"),
        ("normal(0, sigma=2)", "sigma", "`sd`"),
        ("normal(0, std=2)", "std", "`sd`"),
        ("poisson(lambda=2)", "lambda", "`rate`"),
        ("normal(0, 4)", "normal", "`var=4`"),
        ("normal(mean=0, sd=-1)", "sd", "above 0"),
        ("normal(w(1 - w), 1)", "w(", "`w*(...)`"),
        ("normal(wt, 1)", "wt", "`w*t`"),
        ("normal(π, 1)", "π", "`pi`"),
        ("normal(pow(2, 3), 1)", "pow", "x^y"),
        ("normal(log(8, 2), 1)", "log", "log2"),
        ("normal(sqrt(-1), 1)", "sqrt", "no value"),
        ("normal(t[2], 1)", "[", "from 0 to 1"),
        ("normal(t + [1, 2, 3], 1)", "+", "a list of 3"),
        ("normal(9^9^9, 1)", "^", "too large"),
        ("log(normal(0, 1))", "log", "no value where"),
        ("normal(0, 1) + laplace(0, 1)", "laplace", "one distribution"),
        ("{pdf: x/gamma(2)}", "gamma", "lgamma"),
        ("categorical([0.5, 0.6])", "categorical", "total 1"),
        ("3", "3", "`let`"),
        ("scipy.ttest_ind(1, 2)", "scipy", "not a univariate distribution"),
        ("pm.Normal(0, 1)", "pm", "`normal`"),
        ("normal(np.exp(1), 1)", "np", "`exp(...)`"),
        ("scipy.special.gamma(1)", "scipy", "not a univariate distribution"),
        ("U[0, 1]", "U", "`uniform(low, high)`"),
        ("exp(2)", "exp", "`exponential(rate=...)`"),
        ("{pdf: 2*u, support: [0, 1]}", "u,", "formula of `x`"),
        ("{pmf: [0.5, 0.5]}", "[", "table"),
        ("{dist: flat, low: 0}", "low", "in its call"),
        ("{logpdf: -sum(x)^2, size: 3}", "sum", "one value"),
        ("eval('1')", "eval", "no function"),
    ],
)
def test_a_mistake_in_a_distribution_is_marked_and_advised_on(mistakes, law, marked, advice):
    (mistake,) = mistakes(with_prior(law))
    assert advice in mistake.message
    assert (mistake.location.line, mistake.location.column) == (2, 6 + law.index(marked))


@pytest.mark.parametrize(
    ("rest", "csv", "place", "advice"),
    [
        ("observation:\n  y: [1,\n      2.5]", "", ("spec.yaml", 7), "whole number"),
        ("observation: {y: [1, NaN]}", "", ("spec.yaml", 5), "missing: drop"),
        ("observation: {y: [true]}", "", ("spec.yaml", 5), "`1`"),
        ("observation: {Y: 1}", "", ("spec.yaml", 5), "`y`"),
        ("observation: {y: {at_least: 3, at_most: 2}}", "", ("spec.yaml", 5), "at least 3"),
        ("observation: {y: []}", "", ("spec.yaml", 5), "empty"),
        ("let: {r: 1}", "", ("spec.yaml", 5), "line 2"),
        ("let: {a: b, b: a}", "", ("spec.yaml", 5), "`a` → `b` → `a`"),
        ("level: 95", "", ("spec.yaml", 5), "0.95"),
        ("start: {rr: 1}", "", ("spec.yaml", 5), "`r`"),
        ("  z: flat", "", ("spec.yaml", 5), "Only a prior"),
        ("data: d.csv", "y\n1\n2.5\n", ("d.csv", 3), "whole number"),
        ("data: d.csv", "y\n1\nbroken\nlost\n", ("d.csv", 3), "`broken`"),
        ("data: d.csv", "count\n1\n", ("spec.yaml", 5), "`count`"),
        ("data: d.csv\nobservation: {y: cuont}", "count\n1\n", ("spec.yaml", 6), "`count`"),
        ("data: d.csv\nobservation: {y: Hits (n)}", "Hits (n)\n1\n", ("spec.yaml", 6), 'column("Hits (n)")'),
        ("  observation:\n    y: 1", "", ("spec.yaml", 6), "left margin"),
        ("data: absent.csv", "", ("spec.yaml", 5), "no file"),
    ],
)
def test_a_mistake_elsewhere_names_its_file_and_line(mistakes, rest, csv, place, advice):
    (mistake,) = mistakes(COUNT + rest, csv)
    assert advice in mistake.message
    assert (Path(mistake.location.file).name, mistake.location.line) == place


def test_mistakes_of_form_and_of_meaning_come_together_without_their_consequences(mistakes):
    found = mistakes("""
        prior:
          a: {pdf: 2*a, suport: [0, 1]}
          b: nromal(0, 1)
        likelihood:
          y: normal(a + b + c + thetta, sd=sigmma)
        lett:
          c: 1
    """)
    assert [re.search("`(.*?)`", mistake.message)[1] for mistake in found] == [
        "suport",
        "nromal",
        "thetta",
        "sigmma",
        "lett",
    ]


@pytest.mark.parametrize(
    "law",
    [
        f"normal(range({MAX_ELEMENTS + 1}), 1)",
        "normal(eye(10^5), 1)",
        "normal(toeplitz(range(10^5)), 1)",
        "normal(diag(range(10^5)), 1)",
        "normal(columns(range(10^5))*range(10^5), 1)",
        "normal(columns(range(10^5)) @ [range(10^5)], 1)",
        "normal(ones(10^5)[columns(range(10^5))*ones(10^5)], 1)",
        "normal([range(10^5)][0*range(10^5)], 1)",
        "normal(eye(300)[0*columns(range(10^5)), 0*range(10^5)], 1)",
        "normal(columns(range(10^5)), sd=ones(10^5))",
        "{dist: flat, size: 10^12}",
        "{dist: flat, size: [10^5, 10^5]}",
    ],
)
def test_no_array_passes_the_limit(mistakes, law):
    (mistake,) = mistakes(with_prior(law))
    assert f"{MAX_ELEMENTS:,}" in mistake.message and mistake.location.line == 2


def test_a_chain_of_names_has_a_limit(problem, mistakes):
    def chain(length):
        names = "".join(f"  a{k}: a{k + 1} + 1\n" for k in range(length))
        return f"{COUNT}derived: {{d: a0}}\nlet:\n{names}  a{length}: 0\n"

    assert problem(chain(MAX_DEPTH // 2 - 2)).model.derived["d"].value == MAX_DEPTH // 2 - 2
    assert f"limit of {MAX_DEPTH:,}" in mistakes(chain(MAX_DEPTH))[0].message


WORDS = r"[A-Za-z_]\w*|\d+\.?\d*|\[[^][]*\]"
SWAPS = "0 -1 0.5 inf -inf 1e300 [] [1] [1,2,3] [[1,2],[3,4]] 'a' ['a','b'] flat normal(0,1) sum eye index"


def test_examples_with_a_word_changed_compile_or_give_a_located_error(problem):
    rng = random.Random(int(os.environ.get("FUZZ_SEED", 0)))
    examples = [path.read_text("utf-8") for path in sorted((Path(__file__).parents[2] / "specs").rglob("*.yaml"))]
    examples = [re.sub(r"(?m)^(title|source).*|#.*", "", text).split("\nexpect:")[0] for text in examples]
    for _ in range(int(os.environ.get("FUZZ_CASES", 200))):
        text = rng.choice([*examples, with_prior("flat")])
        words = list(re.finditer(WORDS, text))
        word = rng.choice(words)
        text = text[: word.start()] + rng.choice([rng.choice(SWAPS.split()), rng.choice(words)[0]]) + text[word.end() :]
        try:
            built = problem(text)
            assert built.moments or (built.test if built.spec.hypotheses else built.risk), text
        except Failure as failure:
            assert not isinstance(failure, Invalid) or failure.location.line, text


def test_a_total_is_checked_again_when_a_setting_reaches_it(problem):
    first = problem(with_prior("{pdf: c*x, support: [0, 1]}").replace("t: [1, 2]", "c: 2*w"))
    assert (
        first.model.has_proper_prior and build_problem(with_settings(first.spec, {"y": 3.0}), first).model.observation
    )
    with pytest.raises(Invalid, match="total"):
        _ = build_problem(with_settings(first.spec, {"w": 3.0}), first).model


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("prior:\ntheta: flat\n", "If it belongs to `prior`, indent it."),
        ("prior: {x: flat}\nlikelihood:\n  y: normal(x, sd=1)\nobservation: {y: high}\n", "An observation is a number"),
    ],
)
def test_the_advice_fits_the_place(run, text, advice):
    assert advice in run("map", text)["message"]


def test_a_prior_set_from_its_own_data_is_told_how(problem, mistakes):
    text = "data: d.csv\nprior: {m: 'normal(mean(y), sd=1)'}\nlikelihood: {y: 'normal(m, sd=1)'}"
    assert '`column("y")`' in mistakes(text, "y\n1\n5\n")[0].message
    prior = problem(text.replace("mean(y)", 'mean(column("y"))'), "y\n1\n5\n").model.unknowns[0].distribution
    assert prior.mean().value == 3
