"""Work that the points of a sweep share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """The last result of each piece of work, which stands for as long as its inputs stay the same."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[tuple[object, ...], Any]] = {}

    def get(self, piece: Hashable, inputs: tuple[object, ...], work: Callable[[], T]) -> T:
        if piece not in self._last or self._last[piece][0] != inputs:
            self._last[piece] = inputs, work()
        result: T = self._last[piece][1]
        return result
