"""Ctrl-C and SIGTERM unwind the call, which stops the workers and finishes the reports."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

GRACE = 0.25  # seconds for the call to unwind after Ctrl-C at a terminal


class Terminated(KeyboardInterrupt):
    pass


def terminate(*_: object) -> None:
    raise Terminated


def exit_code_of(interruption: KeyboardInterrupt) -> int:
    """The shell's convention: 128 and the signal's number."""
    return 128 + (signal.SIGTERM if isinstance(interruption, Terminated) else signal.SIGINT)


@contextmanager
def impatience(tidy: Callable[[], None]) -> Iterator[None]:
    """At a terminal, Ctrl-C ends the process even inside one long call of NumPy's, where Python runs no handler.

    The signal's number is written to a pipe at once, and a thread reads it. Workers end when their parent does.
    """
    if not (os.name == "posix" and sys.stderr.isatty() and threading.current_thread() is threading.main_thread()):
        yield
        return
    (heard, told), unwound = os.pipe(), threading.Event()

    def listen() -> None:
        with open(heard, "rb", buffering=0) as numbers:
            is_interrupted = bytes([signal.SIGINT]) in iter(lambda: numbers.read(1), b"")
            if is_interrupted and not unwound.wait(GRACE):
                tidy()
                os.write(sys.stderr.fileno(), b"Interrupted.\n")
                os._exit(exit_code_of(KeyboardInterrupt()))

    os.set_blocking(told, False)
    before = signal.set_wakeup_fd(told, warn_on_full_buffer=False)
    threading.Thread(target=listen, daemon=True).start()
    try:
        yield
    finally:
        unwound.set()
        signal.set_wakeup_fd(before)
        os.close(told)
