"""Where outcomes go. Each writer takes them one at a time, and keeps none that it needn't."""

from __future__ import annotations

import json
import sys

from estcli.outcome import Outcome, printed


class Writer:
    def write(self, outcome: Outcome) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Write whatever had to wait for the last outcome."""

    def abandon(self) -> None:
        """Leave a sound report of a call that was cut short."""


class JsonLines(Writer):
    def write(self, outcome: Outcome) -> None:
        line = json.dumps(printed(outcome), allow_nan=False)
        sys.stdout.write(line.replace("##", "#\\u0023") + "\n")  # see `inert`
        sys.stdout.flush()
