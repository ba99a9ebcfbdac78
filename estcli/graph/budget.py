"""Counting the work of evaluating expressions, so that a limit on it falls at the same place on every machine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from estcli.errors import NotConverged

CALL = 700  # a NumPy call costs as much as this many numbers


class Exhausted(NotConverged):
    """A budget ran out."""


@dataclass(eq=False, repr=False)
class Budget:
    """In numbers computed by plain NumPy operations, each of which takes a nanosecond or two."""

    limit: float
    spent: float = 0.0


_open: ContextVar[tuple[Budget, ...]] = ContextVar("budgets", default=())


@contextmanager
def budget(limit: float) -> Iterator[Budget]:
    """Every evaluation inside counts against the limit, and the first one past it raises `Exhausted`."""
    opened = Budget(limit)
    token = _open.set((*_open.get(), opened))
    try:
        yield opened
    finally:
        _open.reset(token)


def spend(work: float) -> None:
    for account in _open.get():
        account.spent += work
        if account.spent > account.limit:
            raise Exhausted("This needs more work than is allowed for it.")
