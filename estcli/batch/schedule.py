"""Doing a call's tasks, here or on workers, and giving their outcomes in order."""

from __future__ import annotations

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain, islice, zip_longest
from typing import TypeVar

from estcli.batch.call import Call, Task
from estcli.batch.perform import MOST_IN_TURN, Performer, lost
from estcli.outcome import Outcome

T = TypeVar("T")

FEW_SPECS = 8
MANY_SPECS = 32  # past this, `check` first tries specs together, in case they differ only in their numbers
MOST_TOGETHER = 128
MOST_STACKED = 256  # fits of one spec
SHORTEST_ALARM = 60  # seconds; an alarm waits for a running NumPy call, whereas a worker can be killed at once
WARM_UP = 2  # tasks
PATIENCE = 0.5  # seconds of work done, after which the rest goes to workers
# Seconds of work foreseen that are worth starting workers for: some times what forking them, or spawning them, costs.
WORTH_SHARING = 0.2 if sys.platform == "linux" else 0.5


class TimeIsUp(BaseException):
    """Not an Exception, so that nothing between the alarm and the task can take it for its own."""


def outcomes_of(
    call: Call, tasks: Iterator[Task], specs: int, count: int, jobs: int | None, timeout: float | None
) -> Generator[Outcome, None, None]:
    """A few specs start in this process, since workers take longer to start than a small spec takes to solve."""
    may_ring = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    alarm_serves = timeout is None or (may_ring and timeout >= SHORTEST_ALARM)
    starts_here = alarm_serves and specs <= (FEW_SPECS if jobs is None else 1)
    jobs = jobs or cores()
    performer, started = Performer(call), time.monotonic()
    first = next(tasks, None)
    tasks = chain([first] if first else [], tasks)
    is_stacked = first is not None and specs == 1 and count > 2 * MOST_IN_TURN and performer.fits_together(first.path)
    together = _stack_size(count) if is_stacked else _load_size(call, count, jobs)
    if is_stacked and starts_here and (jobs == 1 or together == count):
        yield from _in_stacks(performer, tasks, together, timeout)
        return
    quickest = math.inf
    for number, task in enumerate(tasks):
        began = time.monotonic()
        # The first tasks pay for imports and compiling, which workers inherit, so they foretell little.
        foreseen = quickest * (count - number) if number > WARM_UP else 0
        is_long = began - started >= PATIENCE or (foreseen >= WORTH_SHARING and count - number > 1)
        if is_stacked or not starts_here or (number and jobs > 1 and is_long):
            from estcli.batch.workers import Pool

            yield from Pool(performer, jobs, timeout).outcomes(chain([task], tasks), together)
            return
        yield _within(timeout, partial(performer.perform, task)) or lost(call, task, timeout)
        quickest = min(quickest, time.monotonic() - began)


def _in_stacks(performer: Performer, tasks: Iterator[Task], size: int, timeout: float | None) -> Iterator[Outcome]:
    while load := list(islice(tasks, size)):
        for task, outcome in zip_longest(load, _within(timeout, partial(performer.perform_together, load)) or ()):
            yield outcome or _within(timeout, partial(performer.perform, task)) or lost(performer.call, task, timeout)


def _within(timeout: float | None, work: Callable[[], T]) -> T | None:
    """None if the time ran out."""
    try:
        with alarm(timeout) if timeout else nullcontext():
            return work()
    except TimeIsUp:
        return None


def _stack_size(count: int) -> int:
    """Of one stack, or of an even number. It doesn't depend on the workers, and so neither does any result."""
    return count if count <= MOST_TOGETHER else math.ceil(count / (2 * math.ceil(count / MOST_STACKED / 2)))


def _load_size(call: Call, count: int, jobs: int) -> int:
    """How many tasks a worker is given at once."""
    if call.command != "check" or call.by or call.each:
        return min(math.ceil(count / (8 * jobs)), MOST_IN_TURN)  # few enough that the workers end together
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
