"""What `check` prints: each failure as it comes, and then a summary."""

from __future__ import annotations

import sys
from collections import Counter

from estcli.outcome import Outcome
from estcli.report.layout import Line, Screen
from estcli.report.mistakes import mistake_blocks
from estcli.report.text import counted, one_line
from estcli.report.verdicts import complaints_in
from estcli.report.writers import Writer


class CheckLog(Writer):
    def __init__(self) -> None:
        self.screen, self.statuses = Screen(sys.stdout), Counter[str]()
        self.compared = self.updated = 0

    def write(self, outcome: Outcome) -> None:
        self.statuses["passed" if outcome["status"] == "ok" else outcome["status"].replace("_", " ")] += 1
        self.compared += outcome.get("compared", 0)
        if outcome.get("updated"):
            self.updated += 1
            self.screen.print([Line(f"Updated {one_line(outcome['spec'])}")])
        if outcome["status"] != "ok":
            self.screen.print([*mistake_blocks(complaints_in(outcome), self.screen.width), Line()])

    def close(self) -> None:
        counts = {"passed": 0} | self.statuses | ({"updated": self.updated} if self.updated else {})
        summary = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        style = "bold green" if set(self.statuses) <= {"passed"} else "bold red"
        total = self.statuses.total()
        self.screen.print(
            [Line(f"{counted(total, 'spec')}: {summary} ({counted(self.compared, 'value')} compared)", style)]
        )
