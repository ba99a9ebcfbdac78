"""What the command line asks for, and the tasks into which that divides."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from estcli.options import Options
from estcli.spec.data import Data

Setting = float | str  # a number, or the text of a formula or a label


class Search(NamedTuple):
    """`--find name=low:high --until field=target`."""

    name: str
    low: float
    high: float
    field: str
    target: float
    is_integer: bool = False


class Call(NamedTuple):
    """Everything that is asked of each spec."""

    command: str
    options: Options = Options()
    settings: Mapping[str, str] = {}
    data: Data | None = None
    search: Search | None = None
    at: Mapping[str, str] = {}
    update: bool = False
    explain: bool = False
    plot: bool = False


class Task(NamedTuple):
    """The work behind one outcome: one spec, at one point of a sweep."""

    path: str
    point: Mapping[str, Setting] = {}


def tasks_of(paths: Iterable[str], sweeps: Mapping[str, Sequence[Setting]]) -> Iterator[Task]:
    """A task for each spec and each combination of swept values, the last sweep moving fastest."""
    for path in paths:
        for values in itertools.product(*sweeps.values()):
            yield Task(path, dict(zip(sweeps, values, strict=True)))
