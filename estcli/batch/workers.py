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
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from estcli.batch.call import Task
from estcli.batch.perform import Performer, lost
from estcli.outcome import Outcome

BACKLOG = 1000  # outcomes held back behind a slow task, which bounds the memory
# A forked worker inherits the imports. Elsewhere than on Linux, system libraries make forking unsafe.
PROCESSES = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")


class Worker:
    """A process that does one task at a time."""

    def __init__(self, performer: Performer) -> None:
        self.pipe, far_end = PROCESSES.Pipe()
        self.process = PROCESSES.Process(target=_serve, args=(performer, far_end, self.pipe), daemon=True)
        self.process.start()
        far_end.close()

    def begin(self, number: int, task: Task, timeout: float | None) -> None:
        self.number, self.task, self.deadline = number, task, time.monotonic() + (timeout or math.inf)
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
        self.idle: list[Worker] = []
        self.busy: list[Worker] = []
        self.finished: dict[int, Outcome] = {}

    def outcomes(self, tasks: Iterator[Task]) -> Iterator[Outcome]:
        numbered, given = enumerate(tasks), 0
        try:
            while True:
                self._hand_out(numbered)
                if given in self.finished:
                    yield self.finished.pop(given)
                    given += 1
                elif self.busy:
                    self._collect()
                else:
                    return
        finally:
            for worker in self.idle + self.busy:
                worker.stop()

    def _hand_out(self, numbered: Iterator[tuple[int, Task]]) -> None:
        while len(self.busy) < self.jobs and len(self.finished) < BACKLOG and (waiting := next(numbered, None)):
            self.busy.append(self.idle.pop() if self.idle else Worker(self.performer))
            self.busy[-1].begin(*waiting, self.timeout)

    def _collect(self) -> None:
        """Wait until a worker answers, dies or runs out of time."""
        time_left = min(worker.deadline for worker in self.busy) - time.monotonic()
        ready = wait([worker.pipe for worker in self.busy], min(max(time_left, 0), 3600))
        now = time.monotonic()
        for worker in [worker for worker in self.busy if worker.pipe in ready or worker.deadline <= now]:
            outcome = worker.answer() if worker.pipe in ready else None
            if outcome is None:
                outcome = lost(self.performer.call, worker.task, None if worker.pipe in ready else self.timeout)
                worker.stop()
            else:
                self.idle.append(worker)
            self.busy.remove(worker)
            self.finished[worker.number] = outcome
