"""A solving command or `check`, from its options to its exit code."""

from __future__ import annotations

import gc
import math
import os
import sys
from contextlib import closing
from dataclasses import fields, replace
from typing import Any

from estcli.batch.call import Call, Search, tasks_of
from estcli.batch.folders import find_specs
from estcli.batch.schedule import outcomes_of
from estcli.errors import Invalid
from estcli.options import Options
from estcli.outcome import EXIT_CODES, Outcome, failed
from estcli.report.progress import Progress
from estcli.report.text import one_line
from estcli.report.writers import JsonLines, Writer
from estcli.run import as_failure
from estcli.spec.data import Data

Given = dict[str, Any]  # the options, by name


def execute(command: str, given: Given) -> int:
    sweeps, paths, shard = dict(given.get("sweeps", ())), given["paths"], given["shard"]
    _refuse_clashes(command, given)
    if next(find_specs(paths), None) is None:
        raise Invalid(f"Found no specs (.yaml or .yml files) in {one_line(', '.join(paths))}.")
    call = _call(command, given)
    specs = sum(1 for _ in find_specs(paths, shard))
    points = math.prod(map(len, sweeps.values()))
    writers, worst = _writers(call, given, specs, points), 0
    tasks = tasks_of(find_specs(paths, shard), sweeps)
    outcomes = outcomes_of(call, tasks, specs, points, given["jobs"], given["timeout"] or None)
    _start_collecting()
    try:
        with Progress(command, specs * points) as progress, closing(outcomes):
            for outcome in outcomes:
                with progress.step():
                    worst = max(worst, *(_write(writer, outcome) for writer in writers))
    except BaseException:
        for writer in writers:
            writer.abandon()
        raise
    for writer in writers:
        writer.close()
    return worst


def _start_collecting() -> None:
    """What has been imported lasts for ever, so neither this process nor a forked worker need look through it."""
    if not gc.isenabled():
        gc.freeze()
        gc.set_threshold(10_000)  # seldom, yet often enough to keep a long batch in flat memory
        gc.enable()


def _write(writer: Writer, outcome: Outcome) -> int:
    """The exit code that this outcome calls for. One that can't be shown or drawn doesn't stop the others."""
    try:
        writer.write(outcome)
    except OSError:
        raise
    except Exception as fault:
        outcome = failed(outcome["spec"], outcome["command"], as_failure(fault))
        print(one_line(f"{outcome['spec']}: {outcome['message']}"), file=sys.stderr, flush=True)
    return EXIT_CODES[outcome["status"]]


def _varied(given: Given) -> list[str]:
    swept = [name for name, _ in given.get("sweeps", ())]
    return [*swept, given["find"][0]] if given.get("find") else swept


def _refuse_clashes(command: str, given: Given) -> None:
    if bool(given.get("find")) != bool(given.get("until")) or (given.get("integer") and not given["find"]):
        raise Invalid("--find and --until go together, and --integer goes with them.")
    if sum(given.get(name) is not None for name in ("rule", "threshold", "alpha")) > 1:
        raise Invalid("Give only one of --rule, --threshold and --alpha.")
    if given.get("roc") and given["sweeps"] and given["form"] == "table":
        raise Invalid("A sweep's table has no room for --roc. Add --format json or csv, or leave it out.")
    if command == "derive" and given["sweeps"] and (given["plot"] or given["save_plot"]):
        raise Invalid("A sweep of formulas has no picture. Leave out --sweep, or the plot.")
    if given["form"] == "latex" and given["explain"]:
        raise Invalid("--format latex has the working already, so --explain would add nothing.")
    names = [*(name for name, _ in (*given.get("settings", ()), *given.get("at", ()))), *_varied(given)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise Invalid(f"`{one_line(twice)}` is given twice among --set, --at, --sweep and --find.")


def _call(command: str, given: Given) -> Call:
    return Call(
        command,
        _options(command, given),
        dict(given.get("settings", ())),
        Data.from_path(given["data"]) if given.get("data") else None,
        Search._make([*given["find"], *given["until"], given["integer"]]) if given.get("find") else None,
        at=dict(given.get("at", ())),
        update=given.get("update", False),
        explain=given.get("explain", False),
        plot=bool(given.get("plot") or given.get("save_plot")) and not given["sweeps"],
    )


def _options(command: str, given: Given) -> Options:
    options = Options(**{field.name: given[field.name] for field in fields(Options) if field.name in given})
    is_only_a_table = given["form"] == "table" and not any(map(given.get, ("find", "explain", "plot", "save_plot")))
    if given.get("sweeps") and is_only_a_table and command != "derive":
        from estcli.report.comparisons import SWEPT_FIELDS

        return replace(options, fields=SWEPT_FIELDS)
    return options


def _writers(call: Call, given: Given, specs: int, points: int) -> list[Writer]:
    others = _check_reports(given) if call.command == "check" else []
    if given.get("plot") or given.get("save_plot"):
        others.append(_plots(given, specs, points))
    return [_printer(call, given, specs, points), *others]


def _printer(call: Call, given: Given, specs: int, points: int) -> Writer:
    if given["form"] == "json":
        return JsonLines()
    if given["form"] == "csv":
        from estcli.report.csv_rows import Csv

        return Csv(call.command, _varied(given), call.explain)
    if call.command == "check":
        from estcli.report.check_log import CheckLog

        return CheckLog()
    from estcli.report.pages import LatexPages, Pages, SweepPages

    if call.command == "derive":
        return (LatexPages if given["form"] == "latex" else Pages)(specs > 1)
    return SweepPages(specs > 1, points) if given["sweeps"] else Pages(specs > 1)


def _plots(given: Given, specs: int, points: int) -> Writer:
    from estcli.report.drawing import Plots

    if given["save_plot"] and specs > 1:
        raise Invalid("--save-plot writes one file, so it takes one spec.")
    stream = (sys.stdout if given["form"] == "table" else sys.stderr) if given["plot"] else None
    return Plots(stream, given["save_plot"], points if given["sweeps"] else None)


def _check_reports(given: Given) -> list[Writer]:
    from estcli.report.verdicts import Annotations, Junit, StepSummary

    reports: list[Writer] = []
    if os.environ.get("GITHUB_ACTIONS") == "true":  # the runner reads both streams
        reports.append(Annotations(sys.stdout if given["form"] == "table" else sys.stderr))
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        reports.append(StepSummary(summary))
    if path := given["junit"]:
        if path.lower().endswith((".yaml", ".yml")):
            raise Invalid(f"--junit names the report to write, and would overwrite {one_line(path)}.")
        try:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            reports.append(Junit(path))
        except OSError as error:
            raise Invalid(f"--junit can't write {one_line(path)}: {error.strerror}.") from None
    return reports
