"""What `simulate` prints."""

from __future__ import annotations

import sys

from estcli.outcome import Outcome
from estcli.report.data_files import DataWriter, simulated_columns
from estcli.report.layout import Screen
from estcli.report.pages import Pages


class SimulationPages(Pages):
    """The CSV has standard output to itself. Standard error has what it can't hold, such as values from the prior."""

    def __init__(self, prints_data: bool) -> None:
        super().__init__(is_batch=False)
        self.data = DataWriter(simulated_columns, "--output", None) if prints_data else None
        self.screen = Screen(sys.stderr if prints_data else sys.stdout)

    def write(self, outcome: Outcome) -> None:
        is_said = not self.statuses and (self.data is None or _has_more_to_say(outcome))  # for the first point only
        if self.data:
            self.data.write(outcome)
        if is_said or outcome["status"] != "ok":
            super().write(outcome)

    def close(self) -> None:
        if self.data:
            self.data.close()


def _has_more_to_say(outcome: Outcome) -> bool:
    return bool(outcome["notes"]) or "explanation" in outcome or "prior" in outcome["method"]
