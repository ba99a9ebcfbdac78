"""Labels, which travel through the graph as numbers. A date is a label too, until it is subtracted or compared."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING
from unicodedata import normalize

import numpy as np

from estcli.errors import Invalid
from estcli.graph.expr import SHAPING, Expr, constant
from estcli.spec.tokens import is_date

if TYPE_CHECKING:
    from estcli.model.levels import Levels

MICROSECONDS_IN_A_DAY = 86_400_000_000
_INCIDENTAL = re.compile(r"\s|[.,;\s]+$|\x1b\[[\d;]*m|</?\w+>|&nbsp;|^\*\*|\*\*$")


class Labels:
    """The number of each label in one spec, and which expressions stand for labels."""

    def __init__(self, named: Callable[[], Iterable[str]] = tuple) -> None:
        self._named = named  # lists those that the spec writes out, other than in a list of values
        self.notes: dict[str, None] = {}
        self._codes: dict[str, float] = {}
        self._possible: dict[Expr, tuple[str, ...]] = {}
        self._instants: dict[Expr, np.ndarray] = {}
        self._levels: dict[Expr, Levels] = {}

    def code(self, text: str) -> float:
        return self._codes.setdefault(text, float(len(self._codes)))

    def encode(self, texts: np.ndarray | str) -> Expr:
        entries = np.ravel(texts).tolist()
        codes = {text: self.code(text) for text in sorted(set(entries))}
        values = np.fromiter(map(codes.__getitem__, entries), float, len(entries))
        return self.mark(constant(values.reshape(np.shape(texts))), codes)

    def mark(self, x: Expr, texts: Iterable[str]) -> Expr:
        """Record that x is one of these labels. With none, it stays a number."""
        if possible := tuple(dict.fromkeys(texts)):
            self._possible[x] = possible
        return x

    def of(self, x: Expr) -> tuple[str, ...]:
        """The labels that x may be: none for a number."""
        return self._possible.get(x, ())

    def per(self, x: Expr, levels: Levels | None) -> Expr:
        """Record that x has an entry, or a row, for each of these levels."""
        if levels is not None:
            self._levels[x] = levels
        return x

    def levels(self, x: Expr) -> Levels | None:
        """Those of a list that `per` made, or of an entrywise formula of such lists."""
        pending, seen = [x] * bool(self._levels and x.shape), {x}
        while pending:
            node = pending.pop()
            if node in self._levels:
                return self._levels[node]
            if node.op and (node.op.partials or node.role in SHAPING):
                pending += [arg for arg in node.args if arg.shape[:1] == x.shape[:1] and arg not in seen]
                seen.update(node.args)
        return None

    def decoding(self, texts: Iterable[str]) -> dict[float, str] | None:
        return {self.code(text): text for text in texts} or None

    def entries(self, x: Expr) -> list[str]:
        """Those of a constant, in order."""
        texts = list(self._codes)
        return [texts[code] for code in np.ravel(x.value).astype(int).tolist()]

    def lookalikes(self, wanted: Iterable[str], among: Iterable[str]) -> tuple[str, str] | None:
        """One of `wanted`, and another label that may be a slip for it. The spec may tell two apart by naming both."""
        spellings: dict[str, list[str]] = {}
        for text in among:
            spellings.setdefault(folded(text), []).append(text)
        pairs = ((text, other) for text in wanted for other in spellings.get(folded(text), ()) if other != text)
        return next((pair for pair in pairs if not set(pair).issubset(self._named())), None)

    def instants(self, x: Expr, mistake: Callable[[int, str], Invalid]) -> np.ndarray:
        """Those of fixed dates, which are parsed once however often a formula uses them."""
        if x not in self._instants:
            self._instants[x] = _instants(self.entries(x), mistake).reshape(x.shape)
        return self._instants[x]

    def are_dates(self, x: Expr) -> bool:
        """Whether most of its first labels are."""
        sample = self.of(x)[:100]
        return x.is_constant and 2 * sum(map(is_date, sample)) > len(sample)


def folded(text: str) -> str:
    """Without what typing varies: case, spacing, a mark at the end, and markup pasted along."""
    return _INCIDENTAL.sub("", normalize("NFKC", text).casefold())


def _instants(texts: list[str], mistake: Callable[[int, str], Invalid]) -> np.ndarray:
    """Dates as whole microseconds since 1970. A time with a zone is taken to UTC, and one without stands as it is."""
    from datetime import UTC, datetime, timedelta

    microsecond = timedelta(microseconds=1)
    epochs = {False: datetime(1970, 1, 1), True: datetime(1970, 1, 1, tzinfo=UTC)}
    found: dict[str, int] = {}
    had_zone = None
    for text in dict.fromkeys(texts):
        try:
            moment = datetime.fromisoformat(text.replace("/", "-").replace("UTC", "Z") if is_date(text) else "")
        except ValueError:
            raise mistake(texts.index(text), "is not a date. Write 2024-03-01 or 2024-03-01 14:30.") from None
        has_zone = moment.tzinfo is not None
        if had_zone not in (None, has_zone):
            raise mistake(texts.index(text), f"has {'a' if has_zone else 'no'} time zone, unlike the dates before it.")
        found[text], had_zone = (moment - epochs[has_zone]) // microsecond, has_zone
    return np.fromiter(map(found.__getitem__, texts), np.int64, len(texts))
