"""A pool of processes that outlives a task that hangs and a worker that dies.

Each worker has a pipe of its own. In a pool whose workers share one, as pebble's and the standard library's do,
a worker that is killed while it holds the pipe's lock stalls all the others.
"""

from __future__ import annotations

import math
import multiprocessing
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from estcli.batch.call import Task
from estcli.batch.perform import Performer, lost
from estcli.outcome import Outcome

BACKLOG = 1000  # outcomes held back behind a slow task, which bounds the memory
QUICK = 0.05  # seconds
# A forked worker inherits the imports. Elsewhere than on Linux, system libraries make forking unsafe.
PROCESSES = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")


class Worker:
    """A process that does one task at a time."""

    def __init__(self, performer: Performer) -> None:
        self.pipe, far_end = PROCESSES.Pipe()
        self.process = PROCESSES.Process(target=_serve, args=(performer, far_end, self.pipe), daemon=True)
        self.process.start()
        far_end.close()
        self.tasks: deque[tuple[int, Task]] = deque()  # numbered, with the one under way first
        self.started, self.is_quick = time.monotonic(), False

    @property
    def has_room(self) -> bool:
        """After a quick task, the next waits in the pipe, which saves the worker a round trip to the parent."""
        return len(self.tasks) < (2 if self.is_quick else 1)

    def give(self, number: int, task: Task) -> None:
        if not self.tasks:
            self.started = time.monotonic()
        self.tasks.append((number, task))
        with suppress(OSError):  # a dead worker shows when its answer is read
            self.pipe.send(task)

    def answer(self) -> Outcome | None:
        """The outcome that is waiting in the pipe, or None if the process died."""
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
    parents_end.close()  # so that the pipe ends if the parent dies
    with suppress(EOFError, OSError):
        while True:
            pipe.send(performer.perform(pipe.recv()))


class Pool:
    """Starts workers as they are needed, and gives their outcomes in the order of the tasks."""

    def __init__(self, performer: Performer, jobs: int, timeout: float | None) -> None:
        self.performer, self.jobs, self.timeout = performer, jobs, timeout
        self.workers: list[Worker] = []
        self.returned: list[tuple[int, Task]] = []  # tasks that were waiting behind a lost one
        self.finished: dict[int, Outcome] = {}

    def outcomes(self, tasks: Iterator[Task]) -> Iterator[Outcome]:
        numbered, given = enumerate(tasks), 0
        try:
            while True:
                self._hand_out(numbered)
                if given in self.finished:
                    yield self.finished.pop(given)
                    given += 1
                elif busy := [worker for worker in self.workers if worker.tasks]:
                    self._collect(busy)
                else:
                    return
        finally:
            for worker in self.workers:
                worker.stop()

    def _hand_out(self, numbered: Iterator[tuple[int, Task]]) -> None:
        while self.returned or len(self.finished) < BACKLOG:
            free = min((w for w in self.workers if w.has_room), key=lambda w: len(w.tasks), default=None)
            if free is None and len(self.workers) == self.jobs:
                return
            if (waiting := self.returned.pop() if self.returned else next(numbered, None)) is None:
                return
            if free is None or (free.tasks and len(self.workers) < self.jobs):
                self.workers.append(free := Worker(self.performer))
            free.give(*waiting)

    def _collect(self, busy: list[Worker]) -> None:
        """Wait until a worker answers, dies or runs out of time."""
        allowed = self.timeout or math.inf
        time_left = min(worker.started for worker in busy) + allowed - time.monotonic()
        ready = wait([worker.pipe for worker in busy], min(max(time_left, 0), 3600))
        now = time.monotonic()
        for worker in (worker for worker in busy if worker.pipe in ready or now - worker.started >= allowed):
            number, task = worker.tasks.popleft()
            outcome = worker.answer() if worker.pipe in ready else None
            if outcome is None:
                outcome = lost(self.performer.call, task, None if worker.pipe in ready else self.timeout)
                self.returned += worker.tasks
                worker.stop()
                self.workers.remove(worker)
            worker.is_quick, worker.started = now - worker.started < QUICK, now
            self.finished[number] = outcome
