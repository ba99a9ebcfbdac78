"""What a call asks for, and the tasks into which that divides."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from estcli.model.loading import load_spec
from estcli.options import Options
from estcli.spec.data import Data, Group
from estcli.spec.overrides import Setting, with_data, with_settings, with_true_values
from estcli.spec.syntax import Spec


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
    settings: Mapping[str, Setting] = {}
    data: Data | None = None
    search: Search | None = None
    at: Mapping[str, Setting] = {}
    update: bool = False
    explain: bool = False
    plot: bool = False
    texts: Mapping[str, str] = {}  # of the specs that are in no file, by the names that stand for their paths
    by: tuple[str, ...] = ()
    each: tuple[str, ...] = ()  # the columns of the table
    keeps_results: bool = False  # whether an outcome carries the solver's own `result`

    def read(self, path: str) -> Spec:
        """A spec with the call's data and settings."""
        spec = load_spec(path, self.texts.get(path))
        spec = with_settings(with_data(spec, self.data) if self.data else spec, self.settings, self.command)
        return with_true_values(spec, self.at, self.command)


class Task(NamedTuple):
    """The work behind one outcome: one spec, on one group of its rows, at one point of a sweep or row of a table."""

    path: str
    point: Mapping[str, Setting] = {}
    group: Group | None = None

    @property
    def settings(self) -> dict[str, Setting]:
        return {**(self.group.labels if self.group else {}), **self.point}
