"""A limit on the search for a formula, counted in Python's function calls.

SymPy has no limit of its own, and one call of it may run for hours. It is pure Python, so the interpreter's trace hook
sees all of its work. A count needs no signal or second process, and doesn't depend on the machine's speed or load.

Two things take long within one call, a vast power of a number and a high power of a sum, and neither is ever asked
for. Arithmetic on huge integers makes every call slow, so the count is also used up if its calls are far too slow.
"""

from __future__ import annotations

import inspect
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import TypeVar

from estcli.symbolic.functions import NoFormula

T = TypeVar("T")

SLOWEST_CALL = 1e-5  # seconds of processor time, on average: ten times the usual
CALLS_BETWEEN_CLOCKS = 512
MOST_DEPTH = 1000  # Python's default. SymPy recurses through C, whose stack the model's higher limit would overflow


class Exhausted(NoFormula):
    def __init__(self) -> None:
        super().__init__("the search reached its limit")


class _Interrupt(BaseException):
    """Not an Exception, since SymPy catches those and tries another method."""


class Meter:
    """Counts calls, over any number of limited stretches of work."""

    __slots__ = ("calls", "deadline", "limit")

    def __init__(self, limit: float = math.inf) -> None:
        self.calls, self.limit, self.deadline = 0, limit, math.inf

    def count(self, frame: FrameType, _event: str, _argument: object) -> None:
        self.calls += 1
        if not self.calls % CALLS_BETWEEN_CLOCKS and time.process_time() > self.deadline:
            self.calls = max(self.calls, math.floor(self.limit) + 1)
        if self.calls > self.limit and _may_interrupt(frame):
            raise _Interrupt


def _may_interrupt(frame: FrameType) -> bool:
    """Only in a plain function of SymPy's, or one that it generated, which has no module.

    Python ignores an exception in a finaliser or a generator being closed, and the count would stop with it.
    """
    is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
    return not is_generator and frame.f_globals.get("__name__", "sympy.").startswith(("sympy.", "mpmath."))


_running: ContextVar[Meter | None] = ContextVar("meter", default=None)


def first_found(attempts: Iterable[Callable[[], T]]) -> T:
    """The result of the first that finds a formula. Once the limit is reached, no more are tried."""
    failure = NoFormula()
    for attempt in attempts:
        try:
            return attempt()
        except Exhausted:
            raise
        except NoFormula as latest:
            failure = latest
    raise failure


@contextmanager
def limited(calls: float, meter: Meter | None = None) -> Iterator[None]:
    """Raise Exhausted after this many calls, or sooner if the meter, or a limit around this one, runs out."""
    outer_meter = _running.get()
    meter = meter or outer_meter or Meter()
    outer_limit, outer_trace, token = meter.limit, sys.gettrace(), _running.set(meter)
    outer_deadline, meter.limit = meter.deadline, min(outer_limit, meter.calls + calls)
    meter.deadline = min(outer_deadline, time.process_time() + calls * SLOWEST_CALL)
    outer_depth = sys.getrecursionlimit()
    sys.setrecursionlimit(min(outer_depth, MOST_DEPTH))
    sys.settrace(meter.count)
    try:
        yield
    except _Interrupt:
        if outer_meter is meter and meter.calls > outer_limit:
            raise  # it is for the limit around this one
        raise Exhausted from None
    except RecursionError:
        raise Exhausted from None
    finally:
        meter.limit, meter.deadline = outer_limit, outer_deadline
        _running.reset(token)
        sys.settrace(outer_trace)
        sys.setrecursionlimit(outer_depth)
