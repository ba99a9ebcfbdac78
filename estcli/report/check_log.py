"""What `check` prints: each failure and note as it comes, and then a summary."""

from __future__ import annotations

import sys

from estcli.outcome import Outcome
from estcli.report.layout import MARGIN, Block, Line, Screen, Verbatim
from estcli.report.mistakes import mistake_blocks
from estcli.report.text import one_line
from estcli.report.verdicts import Notes, Tally, complaints_in
from estcli.report.writers import Writer


class CheckLog(Writer):
    def __init__(self) -> None:
        self.screen, self.tally, self.notes = Screen(sys.stdout), Tally(), Notes()

    def write(self, outcome: Outcome) -> None:
        self.tally.add(outcome)
        blocks: list[Block] = []
        if notes := self.notes.new_in(outcome):
            blocks.append(Verbatim(outcome["spec"], "bold"))
            blocks += [Line(note, label=f"{MARGIN}Note: ", label_style="yellow") for note in notes]
        if outcome["status"] != "ok":
            blocks += mistake_blocks(complaints_in(outcome), self.screen.width, outcome)
        if outcome.get("updated"):
            self.screen.print([Line(f"Updated {one_line(outcome['spec'])}")])
        if blocks:
            self.screen.print([*blocks, Line()])

    def close(self) -> None:
        self.screen.print([Line(str(self.tally), "bold green" if self.tally.has_passed else "bold red")])
