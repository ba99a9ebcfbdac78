"""A solving command or `check`, from its options to its exit code."""

from __future__ import annotations

import gc
import os
import sys
from contextlib import closing

from estcli.api.request import Given, Request, has_points
from estcli.cli.signals import impatience
from estcli.errors import Invalid
from estcli.outcome import EXIT_CODES, Outcome, failed
from estcli.report.progress import Progress
from estcli.report.text import one_line
from estcli.report.writers import JsonLines, Writer
from estcli.run import as_failure

BETWEEN_COLLECTIONS = 10_000  # new objects: seldom, yet often enough to keep a long batch in flat memory


def execute(command: str, given: Given) -> int:
    _refuse_clashes(given)
    if given.get("draws"):
        given = {**given, "draws": given["draws"][0], "draws_file": given["draws"][1]}
    is_typed = (
        sys.stdin is not None and sys.stdin.isatty() and "-" in (*given["paths"], given.get("data"), given["each"])
    )
    with Progress(command, is_wanted=not is_typed) as progress, impatience(progress.abandon):
        request = Request(command, given["paths"], given, _shown_fields(command, given))
        progress.total = request.count
        return _print_all(request, progress)


def _print_all(request: Request, progress: Progress) -> int:
    given = request.given
    others = _check_reports(given) if request.command == "check" else []
    others += request.writers(sys.stdout if given["form"] == "table" else sys.stderr)
    with progress.paused():
        printer = _printer(request)
    writers, worst = [printer, *others], 0
    _start_collecting()
    try:
        with closing(request.outcomes()) as outcomes:
            for outcome in outcomes:
                with progress.paused(finished=1):
                    worst = max(worst, *(_write(writer, outcome) for writer in writers))
                gc.set_threshold(BETWEEN_COLLECTIONS)
    except BaseException:
        with progress.paused():
            for writer in writers:
                writer.abandon()
        raise
    with progress.paused():
        printer.close()
    for writer in others:
        writer.close()
    return worst


def _start_collecting() -> None:
    """What has been imported lasts for ever, so neither this process nor a forked worker need look through it."""
    if not gc.isenabled():
        gc.freeze()
        gc.set_threshold(8 * BETWEEN_COLLECTIONS)  # a small problem, with its imports, then needs none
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


def _refuse_clashes(given: Given) -> None:
    if given.get("roc") and has_points(given) and given["form"] == "table":
        raise Invalid("A sweep's table has no room for --roc. Add --format json or csv, or leave it out.")
    if given["form"] == "latex" and given["explain"]:
        raise Invalid("--format latex has the working already, so --explain would add nothing.")


def _shown_fields(command: str, given: Given) -> frozenset[str] | None:
    if given["form"] != "table" or not has_points(given) or command in ("derive", "check"):
        return None
    from estcli.report.comparisons import SWEPT_FIELDS

    return SWEPT_FIELDS


def _printer(request: Request) -> Writer:
    command, form, is_batch = request.command, request.given["form"], request.spec_count > 1
    if form == "json":
        return JsonLines()
    if command == "simulate":
        from estcli.report.simulations import SimulationPages

        if is_batch:
            raise Invalid("`simulate` writes one table, so it takes one spec, unless you add --format json.")
        return SimulationPages(prints_data=not request.given["output"])
    if form == "csv":
        from estcli.report.csv_rows import Csv

        return Csv(command, request.varied, request.call.explain)
    if command == "check":
        from estcli.report.check_log import CheckLog

        return CheckLog()
    from estcli.report.pages import LatexPages, Pages, SweepPages

    if command == "derive":
        return (LatexPages if form == "latex" else Pages)(is_batch)
    return SweepPages(is_batch, request.points.count) if request.points.names else Pages(is_batch)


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
