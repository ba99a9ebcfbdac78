"""The options, in groups that commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from click import Argument, Choice, Context, IntRange, Option, Parameter, Path, UsageError

from estcli.cli import values

DEFAULT_TIMEOUT = 120


def _value(flag: str, metavar: str, parser: Callable[[str], Any], text: str, **more: Any) -> Option:
    return Option(flag.split(), metavar=metavar, type=parser, help=text, **more)


def _only_one(_: Context, option: Parameter, given: tuple[Any, ...]) -> Any:
    if len(given) > 1:
        raise UsageError(f"Give {option.opts[0]} once.")
    return given[0] if given else None


ONCE: dict[str, Any] = {"multiple": True, "callback": _only_one}  # where a second would seem to add to the first


def _switch(flag: str, text: str) -> Option:
    return Option([flag], is_flag=True, help=text)


def specs(*more_formats: str) -> list[Parameter]:
    formats = Choice(["table", "json", "csv", *more_formats])
    return [
        Argument(["paths"], nargs=-1, required=True, metavar="SPEC...", type=Path(readable=False)),
        Option(["--format", "form"], type=formats, default="table", help="How to print results."),
    ]


CHANGES: list[Parameter] = [
    _value("--set settings", "NAME=FORMULA", values.setting, "Replace a let name or an observed value.", multiple=True),
    Option(
        ["--data"], metavar="FILE", type=Path(readable=False), help="Replace the data; - is standard input.", **ONCE
    ),
    _value(
        "--sweep sweeps",
        "NAME=FIRST:LAST:COUNT",
        values.sweep,
        "Solve at each value of a name. NAME=1,2,5 lists them.",
        multiple=True,
    ),
]
TRUTHS: list[Parameter] = [
    _value("--at", "NAME=VALUE", values.setting, "The true value of an unknown.", multiple=True),
]
SEARCHES: list[Parameter] = [
    _value("--find", "NAME=LOW:HIGH", values.search_range, "Find the value of a name that meets --until.", **ONCE),
    _value("--until", "FIELD=VALUE", values.target, "The target of --find, such as power=0.9 or x.sd=0.1.", **ONCE),
    _switch("--integer", "Find the smallest integer that reaches the target."),
]
INTERVALS: list[Parameter] = [
    _value("--level", "P", values.probability, "The level of intervals, such as 0.9."),
    Option(["--side"], type=Choice(["lower", "upper"]), help="Give a one-sided bound."),
]
RULES: list[Parameter] = [
    Option(["--rule"], type=Choice(["ml", "map", "minimax", "aic", "bic"]), help="Choose the threshold by this rule."),
    _value("--threshold", "T", values.number, "Say the second hypothesis where the ratio exceeds T."),
    _value("--alpha", "P", values.probability, "The largest type I error to allow (Neyman-Pearson)."),
]
TESTS: list[Parameter] = [*RULES, _switch("--roc", "Give the ROC curve.")]
FORMULAS: list[Parameter] = [
    _value("--symbols", "A,B", values.names, "Keep these let names as letters, in the place of the spec's.", **ONCE),
]
SAMPLING: list[Parameter] = [
    _value("--tolerance", "SHARE", values.positive, "A sampled result's relative standard error.  [default: 0.01]"),
    Option(["--seed"], metavar="N", type=IntRange(min=0), default=0, help="Another draw of a sampled result."),
]
PICTURES: list[Parameter] = [
    _switch("--explain", "Show the model as it was understood, and why the method was chosen."),
    _switch("--plot", "Draw the result in the terminal."),
    Option(
        ["--save-plot"], metavar="FILE", type=Path(dir_okay=False), help="Draw it in a PNG, SVG or PDF file.", **ONCE
    ),
]
CHECKS: list[Parameter] = [
    Option(["--junit"], metavar="FILE", type=Path(dir_okay=False), help="Also write a JUnit XML report."),
    _switch("--update", "Write the current results into each spec's expect."),
]
BATCHES: list[Parameter] = [
    Option(["--jobs", "-j"], metavar="N", type=IntRange(1, 1024), help="Worker processes.  [default: one a core]"),
    _value(
        "--timeout",
        "SECONDS",
        values.seconds,
        "The time allowed for each spec; 0 is no limit.",
        default=str(DEFAULT_TIMEOUT),
        show_default=True,
    ),
    _value("--shard", "I/N", values.shard, "Take every Nth spec, from the Ith.", default="1/1"),
]
