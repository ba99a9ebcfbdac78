"""Each option as a flag. `api.commands` says which commands take it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from click import Argument, Choice, Context, IntRange, Option, Parameter, Path, UsageError

from estcli.cli import values
from estcli.options import RULES, SIDES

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


def specs(*formats: str) -> list[Parameter]:
    return [
        Argument(["paths"], nargs=-1, required=True, metavar="SPEC...", type=Path(readable=False)),
        Option(["--format", "form"], type=Choice(formats), default=formats[0], help="How to print results."),
    ]


def _input(flag: str, metavar: str, text: str) -> Option:
    return Option([flag], metavar=metavar, type=Path(readable=False), help=text, **ONCE)


def _output(flag: str, text: str) -> Option:
    return Option(flag.split(), metavar="FILE", type=Path(dir_okay=False), help=text, **ONCE)


_OPTIONS = [
    _value("--set", "NAME=FORMULA", values.setting, "Replace a let name or an observed value.", multiple=True),
    _input("--data", "FILE", "Replace the data; - is standard input."),
    _value(
        "--sweep",
        "NAME=FIRST:LAST:COUNT",
        values.sweep,
        "Solve at each value of a name. NAME=1,2,5 lists them.",
        multiple=True,
    ),
    Option(["--by"], metavar="COLUMN", multiple=True, help="Solve for each label of a column, on its own rows."),
    _input("--each", "TABLE", "Solve for each row of a table, whose columns set names."),
    _value("--at", "NAME=VALUE", values.setting, "The true value of an unknown.", multiple=True),
    _value("--find", "NAME=LOW:HIGH", values.search_range, "Find the value of a name that meets --until.", **ONCE),
    _value("--until", "FIELD=VALUE", values.target, "The target of --find, such as power=0.9 or x.sd=0.1.", **ONCE),
    _switch("--integer", "Find the smallest integer that reaches the target."),
    _value("--level", "P", values.probability, "The level of intervals, such as 0.9."),
    Option(["--side"], type=Choice(SIDES), help="Give a one-sided bound."),
    _switch("--goodness", "Test how well the ML fit agrees with the data."),
    _output("--residuals", "Write each row's fitted mean and quantile residual to a CSV file."),
    Option(["--rule"], type=Choice(RULES), help="Choose the threshold by this rule."),
    _value("--threshold", "T", values.number, "Say the second hypothesis where the ratio exceeds T."),
    _value("--alpha", "P", values.probability, "The largest type I error to allow (Neyman-Pearson)."),
    _switch("--roc", "Give the ROC curve."),
    _value("--symbols", "A,B", values.names, "Keep these let names as letters, in the place of the spec's.", **ONCE),
    _value("--tolerance", "SHARE", values.positive, "A sampled result's relative standard error.  [default: 0.01]"),
    Option(["--seed"], metavar="N", type=IntRange(min=0), default=0, help="Another draw of a sampled result."),
    Option(
        ["--draws"],
        metavar="N FILE",
        type=(IntRange(min=1), Path(dir_okay=False)),
        help="Write N equally weighted posterior draws to a CSV file.",
        **ONCE,
    ),
    _output("--output -o", "Write the data to this CSV or JSON file."),
    _switch("--explain", "Show the model as it was understood, and why the method was chosen."),
    _switch("--plot", "Draw the result in the terminal."),
    Option(["--plot-x"], metavar="NAME", help="The column or list against which to draw the fit.", **ONCE),
    _output("--save-plot", "Draw it in a PNG, SVG or PDF file."),
    _output("--junit", "Also write a JUnit XML report."),
    _switch("--update", "Write the current results into each spec's expect."),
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
BY_NAME = {option.name: option for option in _OPTIONS}
