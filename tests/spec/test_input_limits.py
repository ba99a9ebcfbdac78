import io

import numpy as np
import pytest

from estcli.errors import Invalid
from estcli.spec import limits
from estcli.spec.data import Data
from estcli.spec.reader import parse_spec, read_spec


def nested(depth):
    return "let: {a: " + "[" * (depth - 2) + "1" + "]" * (depth - 2) + "}"


def aliased(values):
    return f"let:\n  a: &a {[1] * 999}\n" + "".join(f"  a{k}: *a\n" for k in range(-(-values // 1000)))


def bracketed(depth):
    return "let:\n  a: " + "(" * (depth - 1) + "1" + ")" * (depth - 1)


def called(depth):
    return "let:\n  a: " + "abs(" * (depth - 1) + "1" + ")" * (depth - 1)


def summed(depth):
    return "let:\n  a: " + "+".join("1" * depth)


def long_formula(characters):
    return "let:\n  a: 1 +" + " " * (characters - 4) + "1"


@pytest.mark.parametrize(
    ("spec", "limit"),
    [
        (nested, limits.NESTING),
        (aliased, limits.ALIASED_VALUES),
        (bracketed, limits.FORMULA_DEPTH),
        (called, limits.FORMULA_DEPTH),
        (summed, limits.FORMULA_DEPTH),
        (long_formula, limits.FORMULA_CHARACTERS),
    ],
)
def test_a_limit_is_reached_and_not_passed(spec, limit):
    assert "a" in parse_spec(spec(limit), "spec.yaml").let
    with pytest.raises(Invalid, match=f"limit of {limit:,}") as caught:
        parse_spec(spec(limit + 1), "spec.yaml")
    assert caught.value.location.line


@pytest.mark.parametrize(
    "text",
    [
        nested(100_000),
        "let:\n  a: [" + "x, " * limits.VALUES + "]",
        "let:\n  a0: &a0 1\n" + "".join(f"  a{k + 1}: &a{k + 1} [*a{k}]\n" for k in range(100)),
        "let:\n  a0: &a0 1\n" + "".join(f"  a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(40)),
        "let:\n  a: " + "(0 < " * 40 + "x" + " < 1)" * 40,
    ],
    ids=["brackets", "values", "depth through aliases", "doubling aliases", "doubling comparisons"],
)
def test_no_way_round_a_limit(text):
    with pytest.raises(Invalid, match="limit"):
        parse_spec(text, "spec.yaml")


@pytest.mark.parametrize(
    ("read", "limit"),
    [(read_spec, limits.SPEC_BYTES), (lambda path: Data.from_path(path).names, limits.DATA_BYTES)],
)
def test_an_oversized_file_is_refused_unread(tmp_path, read, limit):
    with open(tmp_path / "large", "wb") as file:
        file.truncate(limit + 1)
    with pytest.raises(Invalid, match="larger than the limit"):
        read(str(tmp_path / "large"))


def test_an_array_file_cannot_ask_for_more_than_the_limit(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    (tmp_path / "y.npy").write_bytes(header.getvalue())
    with pytest.raises(Invalid, match="larger than the limit"):
        Data.from_path(str(tmp_path / "y.npy")).column("y")
