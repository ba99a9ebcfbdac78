"""The default output: a page for each spec, with the title, the answer, and then the method and notes."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from estcli.outcome import Outcome, has_results, heading_of
from estcli.report.figures import Figures, point_of
from estcli.report.layout import MARGIN, Block, Line, Screen, Verbatim
from estcli.report.text import counted, one_line
from estcli.report.writers import Writer

HEADINGS = {
    "map": "Maximum a posteriori estimate",
    "ml": "Maximum-likelihood estimate",
    "mmse": "Posterior mean (MMSE estimate)",
    "lmmse": "Linear MMSE estimate",
    "lrt": "Likelihood-ratio test",
    "risk": "Risk of each estimator",
    "crlb": "Cramer-Rao bound",
    "derive": "Formulas",
    "simulate": "Simulated data",
    "solve": "Every estimator that applies",
}


def _simulation_blocks(outcome: Outcome) -> Iterator[Block]:
    figures, sizes = Figures(outcome), {name: len(values) for name, values in outcome["data"].items()}
    yield Line()
    for rows in dict.fromkeys(sizes.values()):
        names = ", ".join(one_line(name) for name in sizes if sizes[name] == rows)
        yield Line(f"{counted(rows, 'row')} of {names}", label=MARGIN)
    yield Line(point_of(outcome) + figures.show("at"), label=f"{MARGIN}True values: ")


def _answer_blocks(outcome: Outcome) -> Iterator[Block]:
    """Each command's module is imported only for its own pages."""
    match outcome["command"]:
        case "simulate":
            return _simulation_blocks(outcome)
        case "lrt":
            from estcli.report.decisions import decision_blocks

            return decision_blocks(outcome)
        case "crlb":
            from estcli.report.bounds import bound_blocks

            return bound_blocks(outcome)
        case "derive":
            from estcli.report.formulas import formula_blocks

            return formula_blocks(outcome)
        case "solve":
            from estcli.report.comparisons import side_by_side_blocks

            return side_by_side_blocks(outcome)
    from estcli.report.estimates import estimate_blocks, risk_blocks

    return risk_blocks(outcome) if outcome["command"] == "risk" else estimate_blocks(outcome)


class Pages(Writer):
    """Results go to standard output, and mistakes and failures to converge to standard error."""

    def __init__(self, is_batch: bool) -> None:
        self.is_batch, self.screen = is_batch, Screen(sys.stdout)
        self.statuses = Counter[str]()

    def write(self, outcome: Outcome) -> None:
        if outcome["status"] in ("ok", "no_answer") or outcome["method"] != "none":
            self._print(page_blocks(outcome, self.is_batch))
        elif "explanation" in outcome:
            self._print([*_heading(outcome, self.is_batch), *_explanation(outcome)])
        if outcome["status"] in ("invalid", "not_converged"):
            self._complain(outcome)
        self.statuses[heading_of(outcome)] += 1

    def close(self) -> None:
        if self.is_batch:
            counts = ", ".join(f"{count:,} {status}" for status, count in self.statuses.items())
            self.screen.print([Line(), Line(f"{counted(self.statuses.total(), 'result')}: {counts}", "bold")])

    def _print(self, blocks: list[Block]) -> None:
        self.screen.print([*[Line()] * bool(self.statuses), *blocks])

    def _complain(self, outcome: Outcome) -> None:
        from estcli.report.mistakes import mistake_blocks
        from estcli.report.verdicts import mistakes_in

        screen = Screen(sys.stderr)
        prefix = point_of(outcome) + "Not converged. " * (outcome["status"] == "not_converged")
        complaints = [mistake._replace(message=prefix + mistake.message) for mistake in mistakes_in(outcome)]
        screen.print([*[Line()] * bool(self.statuses), *mistake_blocks(complaints, screen.width, outcome)])


class LatexPages(Pages):
    """Standard output has only the LaTeX."""

    def write(self, outcome: Outcome) -> None:
        from estcli.report.formulas import write_latex

        if outcome["status"] == "ok":
            write_latex(outcome)
        else:
            self._complain(outcome)

    def close(self) -> None:
        pass


class SweepPages(Pages):
    """One table for all the points of a spec's sweep."""

    def __init__(self, is_batch: bool, count: Callable[[str], int]) -> None:
        super().__init__(is_batch)
        self.count = count  # of a spec's points
        self.waiting: list[Outcome] = []

    def write(self, outcome: Outcome) -> None:
        self.waiting.append(outcome)
        if len(self.waiting) < self.count(outcome["spec"]):
            return
        outcomes, first, self.waiting = self.waiting, self.waiting[0], []
        if all(outcome["status"] == "invalid" and outcome["message"] == first["message"] for outcome in outcomes):
            self._complain({field: value for field, value in first.items() if field != "set"})
        else:
            self._print(sweep_page_blocks(outcomes, self.is_batch))
        self.statuses.update(map(heading_of, outcomes))


def page_blocks(outcome: Outcome, is_batch: bool = False) -> list[Block]:
    return [*_heading(outcome, is_batch), *_body(outcome), *_explanation(outcome)]


def sweep_page_blocks(outcomes: Sequence[Outcome], is_batch: bool = False) -> list[Block]:
    from estcli.report.comparisons import sweep_blocks

    return [*_heading(outcomes[0], is_batch), *sweep_blocks(outcomes), *_explanation(outcomes[0])]


def _heading(outcome: Outcome, is_batch: bool) -> Iterator[Block]:
    yield Line(one_line(outcome.get("title") or outcome["spec"]), "bold")
    if is_batch and "title" in outcome:
        yield Verbatim(one_line(outcome["spec"]), "dim")
    yield Line(HEADINGS[outcome["command"]], "dim")


def _body(outcome: Outcome) -> Iterator[Block]:
    if found := outcome.get("found"):
        point = f"{one_line(found['name'])} = {Figures(outcome).measured('set', found['name'])}"
        yield Line()
        yield Line(f"{one_line(found['field'])} reaches {found['target']:g} at {point}", "bold", MARGIN)
    if outcome["status"] != "ok" and "results" not in outcome:
        yield Line()
        yield Line(point_of(outcome) + outcome["message"], label=f"{MARGIN}No answer: ", label_style="bold yellow")
        if not has_results(outcome):
            return
    yield from _answer_blocks(outcome)
    if "results" not in outcome:
        yield Line()
        yield Line(outcome["method"], "dim", "Method: ")
    yield from (Line(note, label="Note: ", label_style="yellow") for note in outcome["notes"])


def _explanation(outcome: Outcome) -> Iterator[Block]:
    for heading, lines in outcome.get("explanation", {}).items():
        yield Line()
        yield Line(heading, "bold")
        yield from (Line(line, label=MARGIN) for line in lines)
