"""`--plot` and `--save-plot`: an outcome's own pictures, or those of a whole sweep."""

from __future__ import annotations

from collections.abc import Callable
from typing import TextIO

from estcli.errors import Invalid
from estcli.outcome import Outcome
from estcli.report.layout import Screen
from estcli.report.plots.files import check_destination, save
from estcli.report.plots.sweep import sweep_pictures
from estcli.report.plots.terminal import draw
from estcli.report.text import inert, one_line
from estcli.report.writers import Writer


class Plots(Writer):
    """Draws on a stream, in a file, or both. `count` gives the length of a spec's sweep, if there is one."""

    def __init__(self, stream: TextIO | None, path: str | None, count: Callable[[str], int] | None) -> None:
        if path:
            check_destination(path)
        self.stream, self.path, self.count = stream, path, count
        self.waiting: list[Outcome] = []
        self.is_solved = self.is_saved = False

    def write(self, outcome: Outcome) -> None:
        pictures = outcome.get("pictures", [])
        self.is_solved |= outcome["status"] == "ok"
        if self.count:
            self.waiting.append(outcome)
            if len(self.waiting) == self.count(outcome["spec"]):
                pictures, self.waiting = sweep_pictures(self.waiting), []
        if pictures and self.stream:
            screen, is_ascii = Screen(self.stream), not (self.stream.encoding or "utf").lower().startswith("utf")
            print("\n" + inert(draw(pictures, screen.width, is_ascii, screen.has_colour)), file=self.stream, flush=True)
        if pictures and self.path:
            save(pictures, self.path, one_line(outcome.get("title") or outcome["spec"]))
            self.is_saved = True

    def close(self) -> None:
        if self.path and self.is_solved and not self.is_saved:
            raise Invalid(f"There was nothing to draw, so --save-plot didn't write {one_line(self.path)}.")
