"""Labels, which travel through the graph as numbers."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from estcli.graph.expr import Expr, constant


class Labels:
    """The number of each label in one spec, and which expressions stand for labels."""

    def __init__(self) -> None:
        self._codes: dict[str, float] = {}
        self._possible: dict[Expr, tuple[str, ...]] = {}

    def code(self, text: str) -> float:
        return self._codes.setdefault(text, float(len(self._codes)))

    def encode(self, texts: np.ndarray | str) -> Expr:
        distinct, inverse = np.unique(texts, return_inverse=True)
        codes = np.array([self.code(text) for text in distinct.tolist()])
        return self.mark(constant(codes[inverse].reshape(np.shape(texts))), distinct.tolist())

    def mark(self, x: Expr, texts: Iterable[str]) -> Expr:
        """Record that x is one of these labels. With none, it stays a number."""
        if possible := tuple(dict.fromkeys(texts)):
            self._possible[x] = possible
        return x

    def of(self, x: Expr) -> tuple[str, ...]:
        """The labels that x may be: none for a number."""
        return self._possible.get(x, ())

    def decoding(self, texts: Iterable[str]) -> dict[float, str] | None:
        return {self.code(text): text for text in texts} or None
