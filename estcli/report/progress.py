"""A progress bar on standard error: in a terminal only, and only once the work has taken a second."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

DELAY = 1.0
ERASE_LINE = "\r\x1b[K"


class Progress:
    """Drawn by a thread, so that it moves while one long task holds the main one."""

    def __init__(self, label: str, is_wanted: bool = True) -> None:
        self.label, self.total, self.done, self._is_wanted = label, 1, 0, is_wanted
        self._lock, self._stopped, self._is_drawn = threading.Lock(), threading.Event(), False

    def __enter__(self) -> Progress:
        if self._is_wanted and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            threading.Thread(target=self._animate, args=(time.monotonic(),), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.abandon()

    def abandon(self) -> None:
        """Take the bar off the screen for good, from any thread."""
        self._stopped.set()
        self._erase()

    @contextmanager
    def paused(self, finished: int = 0) -> Iterator[None]:
        """Count the tasks that have finished, and keep the bar off the screen while something is printed."""
        with self._lock:
            self._erase()
            self.done += finished
            yield

    def _erase(self) -> None:
        if self._is_drawn:
            os.write(sys.stderr.fileno(), ERASE_LINE.encode())
            self._is_drawn = False

    def _animate(self, started: float) -> None:
        if self._stopped.wait(DELAY):
            return
        from rich.console import Console
        from rich.progress_bar import ProgressBar

        console = Console(stderr=True)
        while True:
            count = f"{self.done}/{self.total}  " if self.total > 1 else ""
            tail = f" {count}{time.monotonic() - started:.0f} s"
            width = max(min(30, console.width - len(self.label + tail) - 2), 1)
            with console.capture() as bar:
                console.print(ProgressBar(self.total, self.done, width, pulse=self.total == 1), end="")
            line = f"{ERASE_LINE}{self.label} {bar.get()}{tail}"
            with self._lock:
                if self._stopped.is_set():
                    return
                # Past the stream's buffer, whose lock a worker forked at this moment would inherit.
                os.write(sys.stderr.fileno(), line.encode(console.encoding, "replace"))
                self._is_drawn = True
            time.sleep(0.1)
