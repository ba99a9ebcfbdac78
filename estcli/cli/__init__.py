"""The command line. It imports the rest, NumPy included, only when a command runs.

`commands` declares the commands with their `flags`, whose text `values` parses. `execute` joins the request of
a solving command or `check` to its writers, and `guide` and `examples` hold the commands that solve nothing.
"""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress

from estcli.cli.signals import exit_code_of, terminate

BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")


def main() -> None:
    """Set the process up, run the command, and leave."""
    # With one thread, sums round alike in this process and in every worker, and NumPy starts sooner.
    os.environ.update(dict.fromkeys(BLAS_THREADS, "1"))
    # Once it has freed a block this large, glibc keeps the memory of smaller arrays, and doesn't fault it in anew.
    bytes(30 * 2**20)
    gc.disable()  # imports leave no garbage; `execute` turns collection on again
    signal.signal(signal.SIGTERM, terminate)
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    exit_codes: list[object] = []
    atexit.register(_leave, exit_codes)  # before any library's handler, and so run after them all
    try:
        from estcli.cli.commands import estcli
        from estcli.report.text import spell_what_streams_lack

        spell_what_streams_lack()
        estcli(prog_name="estcli")
    except KeyboardInterrupt as interruption:
        sys.exit(exit_code_of(interruption))
    except SystemExit as ending:
        exit_codes.append(ending.code)
        raise


def _leave(exit_codes: list[object]) -> None:
    """Spare the interpreter taking every module apart, which is a fifteenth of a small problem's time."""
    if exit_codes and isinstance(code := exit_codes[0], int):
        with suppress(OSError, ValueError):  # the usual ending then reports it
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)
