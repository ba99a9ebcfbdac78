"""A pool of processes that outlives a task that hangs and a worker that dies.

Each worker has a pipe of its own. In a pool whose workers share one, as pebble's and the standard library's do,
a worker that is killed while it holds the pipe's lock stalls all the others.
"""

from __future__ import annotations

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from multiprocessing.connection import Connection, wait

from estcli.batch.call import Task
from estcli.batch.perform import Performer, lost
from estcli.outcome import Outcome

BACKLOG = 1000  # outcomes held back behind a slow task, which bounds the memory
TRIAL = 5  # seconds for tasks that are tried together
# A forked worker inherits the imports. Elsewhere than on Linux, system libraries make forking unsafe.
PROCESSES = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")

Load = dict[int, Task]  # tasks that a worker is given at once, by their place in the order


class Worker:
    """A process that does one load at a time."""

    def __init__(self, performer: Performer) -> None:
        self.pipe, far_end = PROCESSES.Pipe()
        self.process = PROCESSES.Process(target=_serve, args=(performer, far_end, self.pipe), daemon=True)
        self.process.start()
        far_end.close()
        self.load: Load = {}
        self.deadline = math.inf

    def give(self, load: Load, seconds: float) -> None:
        self.load, self.deadline = load, time.monotonic() + seconds
        with suppress(OSError):  # a dead worker shows when its answer is read
            self.pipe.send(list(load.values()))

    def answer(self) -> list[Outcome | None] | None:
        """The outcomes that are waiting in the pipe, or None if the process died."""
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            return None

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _serve(performer: Performer, pipe: Connection, parents_end: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and stops every worker
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parents_end.close()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            pipe.send(performer.perform_together(pipe.recv()))


def _end_with_parent() -> None:
    """A parent that is killed can't stop its workers, and a busy one wouldn't notice."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


class Pool:
    """Starts workers as they are needed, and gives their outcomes in the order of the tasks."""

    def __init__(self, performer: Performer, jobs: int, timeout: float | None) -> None:
        self.performer, self.jobs, self.timeout = performer, jobs, timeout
        self.workers: list[Worker] = []
        self.unsettled: deque[Load] = deque()  # tasks that were tried together, and now go one by one
        self.finished: dict[int, Outcome] = {}

    def outcomes(self, tasks: Iterator[Task], together: int = 1) -> Iterator[Outcome]:
        numbered, given = enumerate(tasks), 0
        loads = iter(lambda: dict(islice(numbered, together)), {})
        try:
            while True:
                self._hand_out(loads)
                if given in self.finished:
                    yield self.finished.pop(given)
                    given += 1
                elif busy := [worker for worker in self.workers if worker.load]:
                    self._collect(busy)
                else:
                    return
        finally:
            for worker in self.workers:
                worker.process.kill()  # all at once, so that they are taken down side by side
            for worker in self.workers:
                worker.stop()

    def _hand_out(self, loads: Iterator[Load]) -> None:
        while sum(bool(worker.load) for worker in self.workers) < self.jobs:
            load = self._next_load(loads)
            if not load:
                return
            idle = next((worker for worker in self.workers if not worker.load), None)
            if idle is None:
                idle = Worker(self.performer)
                self.workers.append(idle)
            idle.give(load, min(self.timeout or math.inf, TRIAL if len(load) > 1 else math.inf))

    def _next_load(self, loads: Iterator[Load]) -> Load:
        if self.unsettled:
            return self.unsettled.popleft()
        return next(loads, {}) if len(self.finished) < BACKLOG else {}

    def _collect(self, busy: list[Worker]) -> None:
        """Wait until a worker answers, dies or runs out of time."""
        time_left = min(worker.deadline for worker in busy) - time.monotonic()
        ready = wait([worker.pipe for worker in busy], min(max(time_left, 0), 3600))
        now = time.monotonic()
        for worker in (worker for worker in busy if worker.pipe in ready or worker.deadline <= now):
            load, worker.load = worker.load, {}
            outcomes = worker.answer() if worker.pipe in ready else None
            if outcomes is None:
                worker.stop()
                self.workers.remove(worker)
            for (number, task), outcome in zip_longest(load.items(), outcomes or ()):
                if outcome is None and len(load) > 1:
                    self.unsettled.append({number: task})
                else:
                    timeout = None if worker.pipe in ready else self.timeout
                    self.finished[number] = outcome or lost(self.performer.call, task, timeout)
