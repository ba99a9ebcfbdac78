"""`--find NAME=LOW:HIGH --until FIELD=VALUE`: the value of a name at which a field reaches a target."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from estcli.batch.call import Search
from estcli.digits import Accuracy
from estcli.errors import Invalid, NoAnswer
from estcli.numerics.roots import Function, find_boundaries, find_brackets, find_root
from estcli.options import Options
from estcli.outcome import Outcome, Place, as_number, has_results, place_name, value_at
from estcli.spec.suggestions import listed, suggest

Point = Mapping[str, float]
Solve = Callable[[Point, Options], Outcome]

SCAN = 17  # points tried where the ends of the range lie on one side of the target
RELATIVE_ERROR = 1e-11
PLATEAU = 1e-6  # a share of the range: a field that equals the target so far before a root is level there
TEETH = 6  # of a saw-tooth: this many in a row that fall short show that the earlier ones do too
MORE_IS_BETTER = ("power", "auc", "run_length")
LESS_IS_BETTER = (
    "sd",
    "se",
    "mse",
    "variance",
    "type_i",
    "type_ii",
    "p_error",
    "bayes_risk",
    "p_value",
    "bit_error_rate",
    "delay",
)


class Unsolved(Exception):
    """The spec has no result at a point that the search needs."""


class Response:
    """The field as a function of the name, with every point solved so far."""

    def __init__(self, search: Search, solve: Solve, options: Options) -> None:
        self.search, self.solve = search, solve
        self.words = re.sub(r"\[\d+\]", "", search.field).split(".")
        self.options = replace(options, fields=frozenset([*self.words, "value", "error", "randomized"]))
        self.values: dict[float, float] = {}
        self.has_atoms = False

    def __call__(self, x: float) -> float:
        x = int(x) if self.search.is_integer else x
        if x not in self.values:
            outcome = self.solve({self.search.name: x}, self.options)
            if outcome["status"] == "invalid" and self.values and not float(x).is_integer():
                outcome["message"] += f" If {self.search.name} is a count, add --integer."
            if outcome["status"] != "ok" and self.search.field not in _named_places(outcome):
                raise Unsolved(outcome | {"set": {self.search.name: x}})
            self.place = field_place(outcome, self.search.field)
            self.values[x] = float(value_at(outcome, self.place))
            self.has_atoms |= "randomized" in outcome
        return self.values[x]

    def side(self, x: float) -> int:
        return (self(x) > self.search.target) - (self(x) < self.search.target)

    def is_on(self, side: int) -> Function:
        """Whether the field is on this side of the target, in the form that the root finders call."""
        return lambda points, _: np.array([self.side(x) == side for x in points.tolist()])

    @property
    def better_side(self) -> int:
        """The side of the target on which a design meets it, or 0 for a field with no such side."""
        is_less_better = self.words[-1] in LESS_IS_BETTER or self.words[0] == "crlb"
        return (self.words[-1] in MORE_IS_BETTER) - is_less_better

    @property
    def is_monotone(self) -> bool:
        steps = np.diff([self.values[x] for x in sorted(self.values)])
        return not (np.any(steps > 0) and np.any(steps < 0))


def find(search: Search, solve: Solve, answer: Callable[[Point], Outcome], options: Options) -> Outcome:
    """The whole `answer` at the value found. On the way, `solve` is asked for the one field alone."""
    response = Response(search, solve, options)
    try:
        x = _smallest_integer(response) if search.is_integer else _crossing(response)
    except Unsolved as stop:
        return stop.args[0]
    outcome = answer({search.name: x}) | {"set": {search.name: x}}
    if not has_results(outcome):
        return outcome
    field_error = Accuracy(outcome).error(response.place)
    error = 0.0 if search.is_integer else _error_of_crossing(response, x, field_error)
    if not search.is_integer and abs(response(x) - search.target) > field_error + 1e-6 * (abs(search.target) or 1):
        note = f"{search.field} jumps past {search.target:g} here, to {response(x):.6g}."
        outcome["notes"] = [*outcome["notes"], note]
    return outcome | {"found": {"name": search.name, "field": search.field, "target": search.target, "error": error}}


def field_place(outcome: Outcome, field: str) -> Place:
    """Where `power`, `x`, `x.sd`, `x.interval[0]` or `ml.x.mse` is. The field must hold one number."""
    places = _named_places(outcome)
    if field not in places:
        choices = [name for name in places if not name.startswith(("estimates.", "estimators.", "results."))]
        advice = suggest(field, choices) or f" It has {listed(choices, most=12)}."
        raise Invalid(f"--until: the result has no number called `{field}`.{advice}")
    return places[field]


def _named_places(outcome: Outcome) -> dict[str, Place]:
    places = _number_places(outcome, ()) if has_results(outcome) else ()
    return {name: place for place in places for name in _spellings(place)}


def _number_places(value: object, place: Place) -> Iterator[Place]:
    if as_number(value) is not None:
        yield place
    elif isinstance(value, dict | list):
        for step, part in value.items() if isinstance(value, dict) else enumerate(value):
            if step not in ("covariance", "roc"):
                yield from _number_places(part, (*place, step))


def _spellings(place: Place) -> set[str]:
    short = place_name(tuple(step for step in place if step not in ("results", "estimates", "estimators")))
    by_component = re.sub(r"(\.\w+)(\[\d+\])$", r"\2\1", short)  # v[0].sd, as tables name it
    return {short.replace(".value", ""), short, by_component, place_name(("", *place))[1:]}


def _bracket(response: Response, low: float, high: float) -> tuple[float, float]:
    """Two points that the target lies between: the ends, or else the first such neighbours of a scan."""
    if response.side(low) * response.side(high) <= 0:
        return low, high
    scan = (np.geomspace if 0 < 100 * low < high else np.linspace)(low, high, SCAN)
    for a, b in pairwise(map(round, scan.tolist()) if response.search.is_integer else scan.tolist()):
        if response.side(a) * response.side(b) <= 0:
            return a, b
    search = response.search
    nearest = min(response.values, key=lambda x: abs(response(x) - search.target))
    side = "above" if response.side(low) > 0 else "below"
    raise NoAnswer(
        "not_attained",
        f"{search.field} doesn't reach {search.target:g} for {search.name} from {low:g} to {high:g}. It stays "
        f"{side} it at the {len(response.values)} values tried, and comes nearest "
        f"at {search.name} = {nearest:g}, where it is {response(nearest):.6g}. Widen the range of --find.",
    )


def _crossing(response: Response) -> float:
    """Where the field first equals the target or, if it jumps past, the side of the jump that meets it."""
    low, high = _bracket(response, response.search.low, response.search.high)
    short, target = response.side(low), response.search.target
    if not short:
        return low
    tolerance = max(RELATIVE_ERROR * max(low, -high), 1e-18 * (high - low))

    def gap(x: float) -> float:  # compressed, since a field may be infinite or span many decades
        return math.asinh(min(max((response(x) - target) / (abs(target) or 1), -1e300), 1e300))

    x = find_root(gap, low, high, tolerance)
    if response.side(x) == response.side(x - PLATEAU * (x - low)) == 0:  # it stays at the target, as a count may
        x = _first_not_on(short, response, low, x, tolerance)
    wanted = response.better_side or -short
    if response.side(x) != -wanted:
        return x
    end = low if wanted == short else high
    step = math.copysign(max(tolerance, math.ulp(x)), end - x)
    return find_brackets(response.is_on(-wanted), np.array([x]), step, end).ends[1].item()


def _first_not_on(side: int, response: Response, low: float, high: float, tolerance: float = 0.0) -> float:
    ends = np.array([low]), np.array([high])
    return find_boundaries(response.is_on(side), *ends, tolerance, is_integer=response.search.is_integer)[1].item()


def _error_of_crossing(response: Response, x: float, field_error: float) -> float:
    """The root finder's tolerance, and the field's own error over its slope."""
    clear = [other for other, value in response.values.items() if abs(value - response(x)) > 10 * field_error]
    near = min(clear, key=lambda other: abs(other - x), default=None)
    run = math.inf if near is None else abs((near - x) / (response(near) - response(x)))
    return min(4 * RELATIVE_ERROR * abs(x) + field_error * run, response.search.high - response.search.low)


def _smallest_integer(response: Response) -> int:
    first, last = math.ceil(response.search.low), math.floor(response.search.high)
    if first > last:
        raise Invalid("The range of --find holds no integer.")
    if response.side(first) in (0, response.better_side):
        return first
    short = response.side(first)
    # Doubling from the low end keeps to small problems, where the name is a sample size.
    (before, after), _, is_found = find_brackets(response.is_on(short), np.array([first]), 1, last)
    low, high = (before.item(), after.item()) if is_found.item() else _bracket(response, first, last)
    return _earliest_tooth(response, first, int(_first_not_on(short, response, low, high)), short)


def _earliest_tooth(response: Response, first: int, reached: int, short: int) -> int:
    """With counts, power rises as a saw-tooth, so a smaller integer than the bisection's may reach the target too."""
    best, misses = reached, 0
    for n in range(reached - 1, first - 1, -1):
        if response.side(n) != short:
            best, misses = n, 0
        elif n + 2 <= reached and short * response(n + 1) < min(short * response(n), short * response(n + 2)):
            misses += response.side(n + 1) == short
        is_smooth = reached - n >= 4 and response.is_monotone and not response.has_atoms
        if is_smooth or misses >= TEETH:
            break
    return best
