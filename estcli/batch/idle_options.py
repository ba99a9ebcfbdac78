"""Options that a command takes, but that have nothing to act on in this spec. Each is refused, not passed over."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from estcli.errors import Inapplicable, Invalid, Location
from estcli.model.mentions import names_behind
from estcli.options import Options
from estcli.outcome import Outcome
from estcli.spec.data import Data
from estcli.spec.overrides import Setting, settable_names
from estcli.spec.suggestions import listed, quote, suggest
from estcli.spec.syntax import Spec
from estcli.spec.tokens import NAME


def refuse_idle_names(spec: Spec, names: Iterable[str]) -> None:
    """`names` are those of `--set`, `--sweep` and `--find`."""
    defined = [name for name in names if name in spec.let and name not in spec.observed_names]
    if not defined:
        return
    used = names_behind(replace(spec, let={}, keys={}, symbols=(), expect=None), spec.let)
    for name in defined:
        if name not in used:
            message = f"Setting {quote(name)} would have no effect: nothing in the model uses it."
            raise Invalid(message, spec.let[name].location)


def setting_columns(spec: Spec, command: str, row: Mapping[str, Setting]) -> list[str]:
    """The columns of `--each` that set a name. Any other is for `expect`, or holds text that names its row."""
    settable = settable_names(spec, command)
    words = set(re.findall(NAME, spec.text[spec.expect.start : spec.expect.end])) if spec.expect else set()
    for name in row.keys() - settable - words:
        advice = suggest(name, set(settable) - row.keys())
        if advice or not isinstance(row[name], str):
            message = f"The column {quote(name)} of --each is neither a `let` name nor an observed variable."
            raise Invalid(message + (advice or " To carry it along, define it under `let`."), Location(spec.file))
    if not (names := [name for name in row if name in settable]):
        raise Invalid(f"--each would have no effect: its columns set none of {listed(settable)}.", Location(spec.file))
    return names


def refuse_idle_data(spec: Spec, data: Data) -> None:
    """`data` is that of `--data`, once the model has taken its columns."""
    if not data.used:
        message = f"--data would have no effect: the spec uses none of its columns, {listed(data.names, most=8)}."
        raise Invalid(message, Location(spec.file))


def refuse_idle_options(options: Options, outcome: Outcome) -> None:
    results = outcome.get("results", {outcome["command"]: outcome})
    applying = {command: result for command, result in results.items() if result.get("applies", True)}

    def refuse(names: Sequence[str], reason: str) -> None:
        for name in names:
            if getattr(options, name) is not getattr(Options, name):
                raise Inapplicable(f"--{name} would have no effect: {reason}.")

    test = outcome if "log_ratio" in outcome.get("formulas", ()) else applying.get("lrt")
    if test is None and (outcome["status"] == "ok" or outcome["command"] == "solve"):
        refuse(("rule", "threshold", "alpha", "roc"), "this spec has no test")
    elif test and test.get("rule") in ("sequential", "cusum"):
        refuse(("roc",), "a sequential test has no one threshold to vary. Sweep a name that its thresholds use")
    elif test and test["status"] == "ok" and not test.keys() & {"roc", "type_ii", "log_type_ii"}:
        refuse(("roc",), "an ROC needs two hypotheses, and the true values of any that are fitted, under `at`")
    if "ml" not in applying:
        refuse(("goodness",), "it tests the fit of `ml`, which doesn't apply to this spec")
    if not applying.keys() & {"ml", "mmse"}:
        refuse(("level", "side"), "only `ml` and `mmse` give intervals, and neither applies to this spec")
