"""Naming a family and its arguments."""

import re
from pathlib import Path

import numpy as np
import pytest
from family_table import FAMILY_CASES

from estcli.distributions.catalogue import FAMILIES, NAMES_BY_MODULE, families_of, make_family, suggest_family
from estcli.errors import Invalid
from estcli.graph.expr import as_expr


def call(name, *positional, **named):
    return make_family(name, list(map(as_expr, positional)), {key: as_expr(x) for key, x in named.items()})


@pytest.mark.parametrize(
    ("name", "positional", "named", "words"),
    [
        ("normal", [0, 4], {}, "`sd=4`, `var=4` or `precision=4`"),
        ("exponential", [3], {}, "`rate=3`, `mean=3` or `scale=3`"),
        ("normal", [0], {"sd": 2, "var": 4}, "both `sd` and `var`"),
        ("normal", [0], {"mean": 0, "sd": 1}, "`mean` twice"),
        ("normal", [0], {}, "needs `sd`"),
        ("normal", [0], {"sigma": 1}, "Did you mean `sd`?"),
        ("normal", [0], {"sd": -1}, "`sd` of `normal` must be a finite number above 0, but it is -1"),
        ("normal", [[0, 1]], {"sd": [1, 2, 3]}, "sizes don't match"),
        ("poisson", [], {"lambda": 1}, "Did you mean `rate`?"),
        ("poisson", [1, 2], {}, "too many"),
        ("gamma", [], {"shpae": 2, "rate": 1}, "Did you mean `shape`?"),
        ("uniform", [5, 2], {}, "`low` must be below `high`"),
        ("uniform", [0, np.inf], {}, "finite"),
        ("binomial", [2.5, 0.5], {}, "whole number"),
        ("categorical", [[0.5, 0.6]], {}, "must total 1"),
        ("dirichlet", [1], {}, "must be a list"),
        ("multivariate_normal", [[0, 0], [[2, 1], [0.5, 2]]], {}, "symmetric"),
        ("multivariate_normal", [[0, 0], [[1, 2], [2, 1]]], {}, "positive semidefinite"),
        ("multivariate_normal", [[0, 0, 0], np.eye(2)], {}, "`mean` is a list of 3"),
        ("scipy.fisk", [-1], {}, "doesn't allow"),
        ("scipy.fisc", [1], {}, "Did you mean `scipy.fisk`?"),
        ("scipy.ttest_ind", [1], {}, "not a univariate distribution"),
    ],
)
def test_a_mistake_is_named(name, positional, named, words):
    with pytest.raises(Invalid, match=re.escape(words)):
        call(name, *positional, **named)


def test_a_position_is_accepted_where_every_reading_agrees():
    assert call("normal", 3, 1).variance().value == call("gamma", 1, 1).mean().value == 1


@pytest.mark.parametrize(
    ("word", "meant"),
    [("N", "normal"), ("nromal", "normal"), ("dbinom", "binomial"), ("HalfCauchy", "half_cauchy"), ("sqrtt", None)],
)
def test_other_spellings_point_to_ours(word, meant):
    assert suggest_family(word) == meant


def test_every_family_is_in_the_battery_and_the_manual():
    tested_apart = {
        "categorical",
        "ordered_logistic",
        "multivariate_normal",
        "dirichlet",
        "multinomial",
        "flat",
        "flat_integer",
    }
    tested_apart |= {"complex_normal", "multivariate_complex_normal", "complex_flat", "pam", "psk", "qam"}
    assert FAMILIES.keys() - {name for name, *_ in FAMILY_CASES} == tested_apart
    manual = (Path(__file__).parents[2] / "docs" / "distributions.md").read_text(encoding="utf-8").replace("\\|", "|")
    assert [name for name, own in FAMILIES.items() if f"`{own.signature()}`" not in manual] == []


def test_the_catalogue_lists_every_family_of_its_modules():
    assert {name for module in NAMES_BY_MODULE for name in families_of(module)} == FAMILIES.keys()
    assert all(family.name == name for name, family in FAMILIES.items())
