"""SIGTERM unwinds the call as Ctrl-C does, which stops the workers and finishes the reports."""

from __future__ import annotations

import signal


class Terminated(KeyboardInterrupt):
    pass


def terminate(*_: object) -> None:
    raise Terminated


def exit_code_of(interruption: KeyboardInterrupt) -> int:
    """The shell's convention: 128 and the signal's number."""
    return 128 + (signal.SIGTERM if isinstance(interruption, Terminated) else signal.SIGINT)
