"""What the Python functions return: a solver's result, which also knows its JSON and its table."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

import numpy as np

from estcli import results
from estcli.errors import Failure, Inapplicable, Invalid, Location, NoAnswer, NotConverged
from estcli.outcome import Outcome, printed
from estcli.report.csv_rows import records_of
from estcli.report.html import html_of
from estcli.report.layout import Block, Screen
from estcli.report.mistakes import mistake_blocks
from estcli.report.pages import page_blocks, sweep_page_blocks
from estcli.report.verdicts import mistakes_in

WIDTH = 80


class Shown:
    """As the command line's table: in text, and in a notebook in HTML."""

    def _blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return _text_of(self._blocks())

    def _repr_html_(self) -> str:
        return html_of(self._blocks())


class Answer(Shown):
    """Its other fields are those of the command's JSON, with NumPy arrays for lists and None for what is left out."""

    _outcome: Outcome

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        fields = _tidied(_result_in(outcome))._asdict() | {"notes": outcome["notes"]}
        if "estimates" in fields:
            fields["estimates"] = {name: x or results.Estimate() for name, x in fields["estimates"].items()}
        answer = cls(**{name: value if name in outcome else None for name, value in fields.items()})
        answer._outcome = outcome | {"result": None}
        return answer

    @property
    def status(self) -> str:
        return str(self._outcome["status"])

    @property
    def set(self) -> dict[str, Any]:
        """The values of the names that `by`, `each`, `sweep` and `find` vary."""
        return dict(self._outcome.get("set", {}))

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return deepcopy(printed(self._outcome))

    def to_rows(self) -> list[dict[str, Any]]:
        """The rows of `--format csv`, from which a data frame can be made."""
        return _rows([self._outcome])

    def _blocks(self) -> Iterable[Block]:
        return page_blocks(self._outcome)


class Estimated(Answer):
    """As in the JSON, a quantity with no estimate has one whose `value` is None."""

    if TYPE_CHECKING:

        @property
        def estimates(self) -> Mapping[str, results.Estimate]: ...


class MapAnswer(Estimated, results.MapResult): ...


class MlAnswer(Estimated, results.MlResult): ...


class MmseAnswer(Estimated, results.MmseResult): ...


class LmmseAnswer(Estimated, results.LmmseResult): ...


class LrtAnswer(Answer, results.LrtResult): ...


class RiskAnswer(Answer, results.RiskResult): ...


class CrlbAnswer(Answer, results.CrlbResult): ...


class DeriveAnswer(Answer, results.DeriveResult): ...


class SimulateAnswer(Answer, results.SimulateResult): ...


A = TypeVar("A", bound=Answer)


class Answers(Shown, Sequence[A | Failure], Generic[A]):
    """One for each group, row or swept value. Where there is none, the exception stands in its place."""

    def __init__(self, kind: type[A], outcomes: list[Outcome]) -> None:
        self._items = [answer_or_failure(kind, outcome) for outcome in outcomes]
        self._outcomes = outcomes

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> A | Failure: ...

    @overload
    def __getitem__(self, index: slice) -> list[A | Failure]: ...

    def __getitem__(self, index: int | slice) -> A | Failure | list[A | Failure]:
        return self._items[index]

    @property
    def sets(self) -> list[dict[str, Any]]:
        """The values of the varied names, for each item."""
        return [dict(outcome.get("set", {})) for outcome in self._outcomes]

    def to_dicts(self) -> list[dict[str, Any]]:
        """The lines that `--format json` prints."""
        return deepcopy(list(map(printed, self._outcomes)))

    def to_rows(self) -> list[dict[str, Any]]:
        """The rows of `--format csv`, from which a data frame can be made."""
        return _rows(self._outcomes)

    def _blocks(self) -> Iterable[Block]:
        return sweep_page_blocks(self._outcomes)


def answer_or_failure(kind: type[A], outcome: Outcome) -> A | Failure:
    if outcome["status"] == "ok":
        return kind.of(outcome)
    if outcome["status"] == "no_answer":
        return NoAnswer(outcome["reason"], outcome["message"], kind.of(outcome) if _result_in(outcome) else None)
    if outcome["status"] == "not_converged":
        return NotConverged(outcome["message"])
    mistakes = list(mistakes_in(outcome))
    first, *others = (Invalid(x.message, Location(x.file, x.line, x.column)) for x in mistakes)
    failure = (Invalid if outcome.get("applies", True) else Inapplicable)(first.message, first.location, others)
    if mistakes[0].line or others:
        failure.add_note(_text_of(mistake_blocks(mistakes, WIDTH, outcome)))
    return failure


def _result_in(outcome: Outcome) -> Any:
    result = outcome.get("result")
    return result.partial if isinstance(result, NoAnswer) else result


def _text_of(blocks: Iterable[Block]) -> str:
    text = io.StringIO()
    Screen(text, plain_width=WIDTH).print(blocks)
    return text.getvalue().rstrip()


def _rows(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """Without the columns that are empty throughout."""
    rows = [row for outcome in outcomes for row in records_of(outcome)]
    columns = dict.fromkeys(name for row in rows for name, value in row.items() if value not in (None, ""))
    return deepcopy([{name: row.get(name) for name in columns} for row in rows])


def _tidied(value: Any) -> Any:
    """With Python's own numbers for single ones, and arrays that the caller is free to change."""
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value) if value.shape else value.item()
    if hasattr(value, "_fields"):
        return type(value)(*map(_tidied, value))
    if isinstance(value, Mapping):
        return {_tidied(key): _tidied(item) for key, item in value.items()}
    return list(map(_tidied, value)) if isinstance(value, list | tuple) else value
