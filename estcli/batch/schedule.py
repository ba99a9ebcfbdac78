"""Doing a call's tasks, here or on workers, and giving their outcomes in order."""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain

from estcli.batch.call import Call, Task
from estcli.batch.perform import Performer, lost
from estcli.outcome import Outcome

FEW_SPECS = 8
MANY_SPECS = 32  # past this, `check` first tries specs together, in case they differ only in their numbers
MOST_TOGETHER = 128
MOST_IN_TURN = 8  # tasks that are done one by one, but sent at once so that the worker seldom waits
SHORTEST_ALARM = 60  # seconds; an alarm waits for a running NumPy call, whereas a worker can be killed at once
PATIENCE = 0.5  # seconds of work in this process, after which the rest is worth starting workers for


class TimeIsUp(BaseException):
    """Not an Exception, so that nothing between the alarm and the task can take it for its own."""


def outcomes_of(
    call: Call, tasks: Iterator[Task], specs: int, count: int, jobs: int | None, timeout: float | None
) -> Generator[Outcome, None, None]:
    """A few specs start in this process, since workers take longer to start than a small spec takes to solve."""
    may_ring = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    alarm_serves = timeout is None or (may_ring and timeout >= SHORTEST_ALARM)
    starts_here = alarm_serves and specs <= (FEW_SPECS if jobs is None else 1)
    patience = PATIENCE if count <= FEW_SPECS else 0  # workers inherit what a sweep's first point loads
    jobs = jobs or cores()
    performer, started = Performer(call), time.monotonic()
    for number, task in enumerate(tasks):
        if not starts_here or (number and jobs > 1 and time.monotonic() - started >= patience):
            from estcli.batch.workers import Pool

            together = _load_size(call, count, jobs)
            yield from Pool(performer, jobs, timeout).outcomes(chain([task], tasks), together)
            return
        try:
            with alarm(timeout) if timeout else nullcontext():
                outcome = performer.perform(task)
        except TimeIsUp:
            outcome = lost(call, task, timeout)
        yield outcome


def _load_size(call: Call, count: int, jobs: int) -> int:
    """How many tasks a worker is given at once."""
    if call.command != "check" or call.by or call.each:
        return min(math.ceil(count / (16 * jobs)), MOST_IN_TURN)  # few enough that the workers end together
    return min(math.ceil(count / jobs), MOST_TOGETHER) if count > MANY_SPECS and not call.update else 1


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def alarm(seconds: float) -> Iterator[None]:
    def ring(*_: object) -> None:
        raise TimeIsUp

    before = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
