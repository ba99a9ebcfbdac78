import ast
import random

import pytest

from estcli.errors import Invalid, Location
from estcli.spec.parser import parse_formula
from estcli.spec.syntax import Call, Index, Label, Listing, Name, Number, Slice, walk

START = Location("spec.yaml", 3, 10)


def shown(part):
    """Fully bracketed, in Python's syntax."""
    match part:
        case None:
            return ""
        case Number():
            return f"({part.text})"
        case Name():
            return part.text
        case Label():
            return repr(part.text)
        case Listing():
            return f"[{', '.join(map(shown, part.items))}]"
        case Slice():
            return f"{shown(part.start)}:{shown(part.stop)}:{shown(part.step)}"
        case Index():
            return f"{shown(part.target)}[{', '.join(map(shown, part.indices))}]"
        case Call(function="if", arguments=(condition, then, otherwise)):
            return f"({shown(then)} if {shown(condition)} else {shown(otherwise)})"
        case Call(function="neg" | "not", arguments=(operand,)):
            return f"({part.function.replace('neg', '-')} {shown(operand)})"
        case Call(arguments=(left, right)) if part.function in ("and", "or") or not part.function[0].isalpha():
            return f"({shown(left)} {part.function.replace('^', '**')} {shown(right)})"
    named = [f"{name}={shown(entry.value)}" for name, entry in part.named.items()]
    return f"{part.function}({', '.join([*map(shown, part.arguments), *named])})"


def parsed(text):
    return shown(parse_formula(text, START))


def random_formula(rng, depth):
    if not depth:
        return rng.choice(["x", "y", "2", "0.5", "1e-3", "'a'"])
    a, b, c = (random_formula(rng, rng.randrange(depth)) for _ in range(3))
    operator = rng.choice(["+", "-", "*", "/", "%", "@", "**"])
    return rng.choice(
        [f"{a} {operator} {b}"] * 5
        + [f"-{a}", f"({a})", f"f({a}, k={b})", f"v[{a}:, {b}]", f"[{a}, {b}]"]
        + [f"({a} if {b} else {c})", f"(not {a} <= {b} and {c})", f"({a} or {b} != {c})"]
    )


def test_precedence_is_pythons():
    rng = random.Random(0)
    for _ in range(500):
        text = random_formula(rng, 5)
        assert ast.dump(ast.parse(parsed(text.replace("**", "^")))) == ast.dump(ast.parse(text)), text


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("0 < x <= 1", "0 < x and x <= 1"),
        ("-2^2", "-(2^2)"),
        ("2**-x**2", "2^(-(x^2))"),
        ("a if b else c if d else f", "a if b else (c if d else f)"),
        ("−x × 2 ÷ 3·y", "-x*2/3*y"),
        ("0\u00a0≤ x ≠ 3", "0 <= x != 3"),
        ("σ² + x⁻¹", "σ^2 + x^-1"),
        ("1e−3", "1e-3"),
        ("column(“a”)", "column('a')"),
        ("scipy.stats.gamma(2)", "scipy.gamma(2)"),
        ("[1 - 2, 1-2, x -2,]", "[(1 - 2), (1 - 2), (x - 2)]"),
    ],
)
def test_spellings_agree(text, plain):
    assert parsed(text) == parsed(plain)


def test_any_identifier_is_a_name_and_columns_count_characters():
    parts = [part for part in walk(parse_formula("θ + lambda*f(in, sd=x̄)", START)) if isinstance(part, Name)]
    assert [(part.text, part.location.column) for part in parts] == [("θ", 10), ("lambda", 14), ("in", 23), ("x̄", 30)]


@pytest.mark.parametrize(
    ("text", "offset", "advice"),
    [
        ("2x", 1, "`*`"),
        ("2(x + 1)", 1, "`*`"),
        ("exp(x", 3, "never closed"),
        ("f([1, 2)", 2, "`]` is missing"),
        ("x + 1)", 5, "closes no bracket"),
        ("x +", 3, "missing after `+`"),
        ("95%", 3, "fraction"),
        ("x.real", 1, "no attributes"),
        ("np.pi", 2, "modules"),
        ("3 V", 2, "units"),
        ("~ normal(0, 1)", 0, "colon"),
        ("n!", 1, "factorial"),
        ("|x|", 0, "abs"),
        ("x = 1", 2, "=="),
        ("1,5", 1, "point"),
        ("[1,000]", 3, "leading zero"),
        ("sum([1.2 -0.5])", 9, "comma"),
        ("f(a=1, a=2)", 7, "twice"),
        ("f(a=1, 2)", 7, "needs a name"),
        ("x if y", 2, "else"),
        ("1e999", 0, "largest"),
        ("v[]", 1, "index"),
        ("'open", 0, "never closed"),
    ],
)
def test_a_mistake_has_its_column_and_a_fix(text, offset, advice):
    with pytest.raises(Invalid) as caught:
        parse_formula(text, START)
    assert caught.value.location == Location("spec.yaml", 3, 10 + offset)
    assert advice in caught.value.message
