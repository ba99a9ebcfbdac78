"""One call of a command: its options checked against each other, and its outcomes."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any, TextIO

from estcli.batch.call import Call, Search
from estcli.batch.folders import find_specs
from estcli.batch.points import Points, rows_of_table
from estcli.batch.schedule import outcomes_of
from estcli.errors import Failure, Invalid
from estcli.options import Options
from estcli.outcome import Outcome
from estcli.report.text import one_line
from estcli.report.writers import Writer
from estcli.run import attempt
from estcli.spec import limits
from estcli.spec.data import Data, DataFile
from estcli.spec.text import STANDARD_INPUT, read_standard_input, spec_text

MAPPING = "<spec>"  # stands for the path of a spec that is given as a mapping
OUTPUTS = ("save_plot", "junit", "output", "draws_file", "residuals_file")  # the options that name a file to write

Given = Mapping[str, Any]  # the options, by name. `set`, `at` and `sweep` are lists of pairs


class Request:
    """`specs` are files, folders, `-` or one mapping. `shown` are the only fields that a run of many points needs."""

    def __init__(
        self,
        command: str,
        specs: Sequence[Any],
        given: Given,
        shown: frozenset[str] | None = None,
        keeps_results: bool = False,
    ) -> None:
        if isinstance(given.get("residuals"), str):
            given = {**given, "residuals": True, "residuals_file": given["residuals"]}
        self.command, self.given = command, given
        _refuse_clashes(command, specs, given)
        self.paths, texts = _paths_and_texts(specs)
        if next(find_specs(self.paths), None) is None:
            raise Invalid(f"Found no specs (.yaml or .yml files) in {one_line(', '.join(self.paths))}.")
        data, table = (_table(given.get(name), name) for name in ("data", "each"))
        rows = attempt(lambda: rows_of_table(table) if table else [])
        if isinstance(rows, Failure):
            raise rows
        is_drawn = bool(given.get("plot") or given.get("save_plot"))
        is_brief = has_points(given) and not (is_drawn or given.get("find") or given.get("explain"))
        chosen = {field.name: given[field.name] for field in fields(Options) if field.name in given}
        self.call = Call(
            command,
            Options(**chosen, fields=shown if is_brief else None),
            dict(given.get("set", ())),
            data,
            Search._make([*given["find"], *given["until"], bool(given.get("integer"))]) if given.get("find") else None,
            at=dict(given.get("at", ())),
            update=given.get("update", False),
            explain=given.get("explain", False),
            plot=is_drawn and not has_points(given),
            texts=texts,
            by=tuple(given.get("by", ())),
            each=tuple(rows[0]) if rows else (),
            keeps_results=keeps_results,
        )
        self.points = Points(self.call, rows, dict(given.get("sweep", ())))
        self._refuse_repeats()
        self._protect_inputs([file.path for source in (data, table) if source for file in source.files])
        self.spec_count = sum(1 for _ in self._specs())
        self.count = sum(map(self.points.count, self._specs())) if self.points.names else self.spec_count

    @property
    def varied(self) -> list[str]:
        """The names in each outcome's `set`."""
        return [*self.points.names, *([self.call.search.name] if self.call.search else [])]

    def outcomes(self) -> Generator[Outcome, None, None]:
        tasks, timeout = self.points.tasks(self._specs()), self.given.get("timeout") or None
        return outcomes_of(self.call, tasks, self.spec_count, self.count, self.given.get("jobs"), timeout)

    def writers(self, stream: TextIO) -> list[Writer]:
        """Of what is asked for beside the results. `stream` takes the pictures of `--plot`."""
        given, writers = self.given, list[Writer]()
        for name in OUTPUTS:
            if given.get(name) and name != "junit" and self.spec_count > 1:
                raise Invalid(f"{flag(name)} writes one file, so it takes one spec.")
        if given.get("plot") or given.get("save_plot"):
            from estcli.report.drawing import Plots

            count = self.points.count if self.points.names else None
            writers.append(Plots(stream if given.get("plot") else None, given.get("save_plot"), count))
        if given.get("draws_file") or given.get("output"):
            from estcli.report.data_files import DataWriter, drawn_columns, simulated_columns

            name, columns = ("output", simulated_columns) if given.get("output") else ("draws_file", drawn_columns)
            writers.append(DataWriter(columns, flag(name), given[name]))
        if path := given.get("residuals_file"):
            from estcli.report.data_files import DataWriter

            writers.append(DataWriter(lambda outcome: dict(outcome.get("residuals", {})), "--residuals", path))
        return writers

    def _specs(self) -> Iterator[str]:
        return find_specs(self.paths, self.given.get("shard", (1, 1)))

    def _refuse_repeats(self) -> None:
        pairs = (*self.given.get("set", ()), *self.given.get("at", ()), *self.given.get("sweep", ()))
        call = self.call
        names = [*(name for name, _ in pairs), *call.by, *call.each, *([call.search.name] if call.search else [])]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise Invalid(f"`{one_line(twice)}` is given twice among --set, --at, --sweep, --by, --each and --find.")

    def _protect_inputs(self, files: list[str]) -> None:
        if outputs := {flag(name): self.given[name] for name in OUTPUTS if self.given.get(name)}:
            from estcli.batch.inputs import refuse_overwriting

            refuse_overwriting(outputs, files, find_specs(self.paths), self.call.texts)


def flag(name: str) -> str:
    return f"--{name.removesuffix('_file').replace('_', '-')}"


def has_points(given: Given) -> bool:
    """Whether each spec is to be run many times."""
    return bool(given.get("sweep") or given.get("by")) or given.get("each") is not None


def _refuse_clashes(command: str, specs: Sequence[Any], given: Given) -> None:
    if bool(given.get("find")) != bool(given.get("until")) or (given.get("integer") and not given.get("find")):
        raise Invalid("--find and --until go together, and --integer goes with them.")
    if sum(given.get(name) is not None for name in ("rule", "threshold", "alpha")) > 1:
        raise Invalid("Give only one of --rule, --threshold and --alpha.")
    if given.get("plot_x") and (has_points(given) or not (given.get("plot") or given.get("save_plot"))):
        raise Invalid("--plot-x is for the picture of one fit: it needs --plot or --save-plot, and no sweep or groups.")
    if command == "derive" and has_points(given) and (given.get("plot") or given.get("save_plot")):
        raise Invalid("A sweep of formulas has no picture. Leave out --sweep, or the plot.")
    if sum(isinstance(source, str) and source == "-" for source in (*specs, given.get("data"), given.get("each"))) > 1:
        raise Invalid("Standard input can be read only once, so give `-` for only one of a spec, --data and --each.")
    if given.get("update") and (has_points(given) or "-" in specs):
        raise Invalid("--update writes one result into a spec's file, so it goes with none of --by, --each and `-`.")


def _paths_and_texts(specs: Sequence[Any]) -> tuple[list[str], dict[str, str]]:
    if isinstance(specs[0], Mapping):
        from estcli.spec.mappings import yaml_of

        return [MAPPING], {MAPPING: yaml_of(specs[0])}
    paths = [STANDARD_INPUT if spec == "-" else os.fspath(spec) for spec in specs]
    if "-" not in specs:
        return paths, {}
    return paths, {STANDARD_INPUT: spec_text(read_standard_input(limits.SPEC_BYTES), STANDARD_INPUT)}


def _table(source: Any, option: str) -> Data | None:
    """From a path, or from columns in memory."""
    if isinstance(source, str | os.PathLike):
        return Data.from_path(os.fspath(source))
    return None if source is None else Data((DataFile(f"<{option}>", None, frame=source),))
