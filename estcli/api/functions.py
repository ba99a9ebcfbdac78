"""The commands as Python functions. Their keywords become the options that the command line would have given."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, Unpack, overload

import numpy as np

from estcli import options
from estcli.api import answers
from estcli.api.answers import A, Answers, answer_or_failure
from estcli.api.commands import COMMANDS
from estcli.api.request import Request, has_points
from estcli.errors import Failure, Invalid
from estcli.outcome import Outcome
from estcli.spec.overrides import Setting
from estcli.spec.suggestions import listed, quote, suggest

Path: TypeAlias = str | os.PathLike[str]
SpecLike: TypeAlias = Path | Mapping[str, Any]
Table: TypeAlias = Any  # a path, a mapping of names to arrays, or a data frame
Sweep: TypeAlias = Mapping[str, Iterable[Any]]


class Keywords(TypedDict, total=False):
    """Each is the flag of the same name. A function refuses those that its command doesn't take."""

    data: Table
    set: Mapping[str, Any] | None  # numbers, arrays, labels, or the text of formulas
    at: Mapping[str, Any] | None
    find: tuple[str, float, float] | None  # a name, and the ends of its range
    until: tuple[str, float] | None  # a field, and its target
    integer: bool
    level: float | None
    side: Literal["lower", "upper"] | None
    goodness: bool
    residuals: Path | bool  # they come back as the result's `residuals`, and a path gets them too
    rule: Literal["ml", "map", "minimax", "aic", "bic"] | None
    threshold: float | None
    alpha: float | None
    roc: bool
    symbols: Sequence[str] | None
    tolerance: float | None
    seed: int
    draws: int | None  # how many, which come back as the result's `draws`
    explain: bool
    plot: bool
    plot_x: str | None
    save_plot: Path | None
    output: Path | None
    jobs: int  # 1 by default, which is this process
    timeout: float | None  # none by default


class Function(Protocol[A]):
    """With `by`, `each` or `sweep` there are many answers."""

    @overload
    def __call__(self, spec: SpecLike, **keywords: Unpack[Keywords]) -> A: ...

    @overload
    def __call__(
        self,
        spec: SpecLike,
        *,
        by: str | Sequence[str] | None = None,
        each: Table = None,
        sweep: Sweep | None = None,
        **keywords: Unpack[Keywords],
    ) -> Answers[A]: ...


def _function(command: str, kind: type[A]) -> Function[A]:
    def function(spec: SpecLike, **keywords: Any) -> Any:
        given = _given(command, keywords)
        outcomes = _outcomes(command, spec, given)
        if has_points(given) and not _is_one_mistake(outcomes):
            return Answers(kind, outcomes)
        answer = answer_or_failure(kind, outcomes[0])
        if isinstance(answer, Failure):
            raise answer
        return answer

    function.__name__ = function.__qualname__ = command
    function.__doc__ = f"""{COMMANDS[command].summary}

    `spec` is a path or a mapping. The keywords are the command's options: {", ".join(_keywords_of(command))}.
    Raises `Invalid`, `NoAnswer` or `NotConverged` where there is no result.
    """
    return function


def _outcomes(command: str, spec: SpecLike, given: dict[str, Any]) -> list[Outcome]:
    if not isinstance(spec, str | os.PathLike | Mapping) or (isinstance(spec, str) and "\n" in spec):
        raise Invalid("A spec is a path or a mapping. For YAML in a string, pass `yaml.safe_load(text)`.")
    if not isinstance(spec, Mapping) and os.path.isdir(spec):
        raise Invalid(f"{quote(os.fspath(spec))} is a folder, and a function takes one spec.")
    with _recursion_limit_restored():
        request = Request(command, [spec], given, keeps_results=True)
        writers = request.writers(sys.stdout)
        with closing(request.outcomes()) as coming:
            outcomes = list(coming)
        for writer in writers:
            for outcome in outcomes:
                writer.write(outcome)
            writer.close()
    return outcomes


@contextmanager
def _recursion_limit_restored() -> Iterator[None]:
    """Building a model raises it."""
    limit = sys.getrecursionlimit()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _is_one_mistake(outcomes: list[Outcome]) -> bool:
    return all(outcome["status"] == "invalid" and outcome["message"] == outcomes[0]["message"] for outcome in outcomes)


# Keywords -> options


def _keywords_of(command: str) -> list[str]:
    return [name for name in COMMANDS[command].options if name != "shard"]


def _given(command: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    given, taken = {"jobs": 1}, _keywords_of(command)
    for name, value in keywords.items():
        if name not in taken:
            owners = [other for other in COMMANDS if name in _keywords_of(other)]
            advice = f" It goes with {listed(owners)}." if owners else suggest(name, taken)
            raise Invalid(f"`{command}` takes no option {quote(name)}.{advice}")
        try:
            given |= {} if value is None else {name: CONVERTERS[name](value)}
        except (TypeError, ValueError) as mistake:
            raise Invalid(f"Invalid value for `{name}`: {mistake}") from None
    return given


def _setting(value: Any) -> Setting:
    setting: Setting = value if isinstance(value, str) else np.asarray(value).tolist()
    return setting


def _pairs(convert: Callable[[Any], Any], mapping: Mapping[str, Any]) -> list[tuple[str, Any]]:
    if not isinstance(mapping, Mapping):
        raise TypeError("give a mapping from names, such as {'n': ...}.")
    return [(str(name), convert(value)) for name, value in mapping.items()]


def _swept(values: Iterable[Any]) -> list[Setting]:
    points = [] if isinstance(values, str) else [_setting(value) for value in values]
    if not 0 < len(points) <= options.MOST_POINTS:
        raise ValueError(f"give each name a list of 1 to {options.MOST_POINTS:,} values.")
    return points


def _range(given: tuple[str, float, float]) -> tuple[str, float, float]:
    if len(given) != 3 or not -np.inf < given[1] < given[2] < np.inf:
        raise ValueError("give a name and two finite ends, the lower first, as in ('n', 1, 500).")
    return str(given[0]), float(given[1]), float(given[2])


def _target(given: tuple[str, float]) -> tuple[str, float]:
    if len(given) != 2 or not np.isfinite(given[1]):
        raise ValueError("give a field and its finite target, as in ('power', 0.9).")
    return str(given[0]), float(given[1])


def _choice(choices: Sequence[str], value: str) -> str:
    if value not in choices:
        raise ValueError(f"{value!r} is not {listed(choices, 'or')}.")
    return value


def _count(least: int, value: int) -> int:
    if operator.index(value) < least:
        raise ValueError(f"{value} is below {least}.")
    return int(value)


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(str(name) for name in names)


CONVERTERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("data", "each"), lambda table: table),
    **dict.fromkeys(("set", "at"), partial(_pairs, _setting)),
    **dict.fromkeys(("by", "symbols"), _names),
    **dict.fromkeys(("level", "alpha"), options.probability),
    **dict.fromkeys(("integer", "goodness", "roc", "explain", "plot"), bool),
    "sweep": partial(_pairs, _swept),
    "find": _range,
    "until": _target,
    "side": partial(_choice, options.SIDES),
    "rule": partial(_choice, options.RULES),
    "threshold": float,
    "tolerance": options.positive,
    "seed": partial(_count, 0),
    "draws": partial(_count, 1),
    "residuals": lambda path: path if isinstance(path, bool) else os.fspath(path),
    "output": os.fspath,
    "jobs": partial(_count, 1),
    "timeout": options.seconds,
    "plot_x": str,
    "save_plot": os.fspath,
}

map = _function("map", answers.MapAnswer)
ml = _function("ml", answers.MlAnswer)
mmse = _function("mmse", answers.MmseAnswer)
lmmse = _function("lmmse", answers.LmmseAnswer)
lrt = _function("lrt", answers.LrtAnswer)
risk = _function("risk", answers.RiskAnswer)
crlb = _function("crlb", answers.CrlbAnswer)
derive = _function("derive", answers.DeriveAnswer)
simulate = _function("simulate", answers.SimulateAnswer)
