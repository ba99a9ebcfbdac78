"""`estcli check --update`: write the current results into `expect`, and change no other byte of the file."""

from __future__ import annotations

import codecs
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from estcli.batch.expect import NULLS, Pair, Tolerance
from estcli.batch.judge import Comparison, Subject, compare, every_result, judge
from estcli.digits import Accuracy, last_place, reading, rounded, rounded_up
from estcli.errors import Invalid, Location
from estcli.outcome import Outcome, Place, as_number, has_results, value_at
from estcli.run import is_fault
from estcli.spec.reader import parse_spec
from estcli.spec.syntax import Node, Spec
from estcli.spec.text import decode

MOST_DIGITS = 12  # further ones vary with the machine's arithmetic
HEADLINES = (
    "decision",
    "log_ratio",
    "log_threshold",
    "type_i",
    "type_ii",
    "p_error",
    "bit_error_rate",
    "p_value",
    "stopped_at",
    "mean_draws",
    "run_length",
    "delay",
)


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def updated(spec: Spec, subject: Subject) -> Outcome:
    """Write the results that are `ok`, and give the verdict on the file as it then stands."""
    subject = subject._replace(run=cache(subject.run))
    if comparisons := compare(spec.expect, subject):
        edits = [edit for comparison in comparisons for edit in _corrections(spec, comparison)]
    else:
        edits = list(_first_expectations(spec, every_result(spec, subject)))
    if not edits:
        return judge(spec, subject)
    changed = _edited(spec, edits)
    if any(any(_corrections(changed, comparison)) for comparison in compare(changed.expect, subject)):
        raise _not_updatable(spec)  # two results share one value through an alias
    _replace_file(spec, changed.text)
    return judge(changed, subject) | {"updated": len(edits)}


def _corrections(spec: Spec, comparison: Comparison) -> Iterator[Edit]:
    outcome = comparison.outcome
    if outcome["status"] != "ok" and not (comparison.has_status and has_results(outcome)):
        return
    accuracy = Accuracy(outcome)
    if not comparison.has_status:
        yield _in_place_of(spec, comparison.entry.value, _entry_text(accuracy))
    for pair in comparison.pairs:
        has_vanished = pair.result is None
        if not has_vanished and not (pair.agrees and _is_current(pair, accuracy)):
            yield _in_place_of(spec, pair.node, _text(accuracy, pair.place, pair.tolerance))


def _is_current(pair: Pair, accuracy: Accuracy) -> bool:
    """Whether what is written, such as 1/2, is the result as far as that is known."""
    if pair.allowance is None or not math.isfinite(result := float(pair.result)):
        return True
    return abs(result - pair.expected) <= 10.0 ** last_place(result, accuracy.error(pair.place), MOST_DIGITS)


def _in_place_of(spec: Spec, node: Node, text: str) -> Edit:
    """What replaces a block may stand no further left than its key, and a block's list may start there."""
    is_block_list = isinstance(node.value, tuple) and not node.is_flow
    needs_space = is_block_list or (node.start == node.end and spec.text[node.start - 1] == ":")
    return Edit(node.start, _end(node), " " * needs_space + text)


def _end(node: Node) -> int:
    """Where the node's last value ends, since a block runs on over the comments after it."""
    if isinstance(node.value, str) or node.is_flow:
        return node.end
    parts = node.value if isinstance(node.value, tuple) else [entry.value for entry in node.value.values()]
    return max(map(_end, parts))


def _first_expectations(spec: Spec, results: dict[str, Outcome]) -> Iterator[Edit]:
    answered = {command: outcome for command, outcome in results.items() if has_results(outcome)}
    if not answered or any(map(is_fault, results.values())):
        return
    written = [f"{command}: {_entry_text(Accuracy(outcome))}" for command, outcome in answered.items()]
    text, expect = spec.text, spec.keys["expect"].value if "expect" in spec.keys else None
    newline = "\r\n" if "\r\n" in text else "\n"
    first_key = min(spec.keys.values(), key=lambda entry: entry.value.start)
    margin = " " * ((first_key.location.column or 1) - 1)
    if expect and isinstance(expect.value, dict):
        kept = [f"{name}: {text[entry.value.start : _end(entry.value)]}" for name, entry in expect.value.items()]
        indent = " " * ((expect.location.column or 1) - 1)
        body = f"{{{', '.join(kept + written)}}}" if expect.is_flow else (newline + indent).join(kept + written)
        yield Edit(expect.start, _end(expect), body)
        return
    block = "".join(f"{newline}{margin}  {line}" for line in written)
    if expect:
        yield Edit(expect.start, expect.end, block)
        return
    end_marker = re.search(r"^\.\.\.(?=\s|\Z)", text, re.MULTILINE)
    end = end_marker.start() if end_marker else len(text)
    yield Edit(end, end, f"{'' if text[:end].endswith(newline[-1]) else newline}{margin}expect:{block}{newline}")


def _entry_text(accuracy: Accuracy) -> str:
    """A command's answer, as a mapping on one line."""
    outcome = accuracy.outcome
    headlines = HEADLINES if outcome["status"] == "ok" else ("status", "reason")
    places: dict[str, Place] = {field: (field,) for field in headlines if field in outcome}
    for name, fields in outcome.get("estimates", {}).items():
        field = next((f for f in ("value", "probabilities", "gain", "median") if fields.get(f) is not None), "value")
        places[name] = ("estimates", name, field)
    parts = [
        f"{_label(name)}: {_wrapped(place, _text(accuracy, place, Tolerance()))}" for name, place in places.items()
    ]
    if risks := {name: risk for name, risk in outcome.get("estimators", {}).items() if risk}:
        only_mse = {name: {x: {"mse": risk[x].get("mse")} for x in risk} for name, risk in risks.items()}
        parts.append(f"estimators: {_text(accuracy, ('estimators',), Tolerance(), only_mse)}")
    return f"{{{', '.join(parts)}}}"


def _wrapped(place: Place, text: str) -> str:
    return f"{{{place[2]}: {text}}}" if len(place) == 3 and place[2] != "value" else text


def _text(accuracy: Accuracy, place: Place, tolerance: Tolerance, value: Any = None) -> str:
    """A field, or the part of it in `value`, in YAML. A number known less well than the tolerance brings its own."""
    value = value_at(accuracy.outcome, place) if value is None else value
    if isinstance(value, list):
        return f"[{', '.join(_text(accuracy, (*place, i), tolerance, part) for i, part in enumerate(value))}]"
    if isinstance(value, dict):
        parts = (f"{_label(key)}: {_text(accuracy, (*place, key), tolerance, part)}" for key, part in value.items())
        return f"{{{', '.join(parts)}}}"
    if (number := as_number(value)) is None or math.isinf(number):
        return _label(value) if isinstance(value, str) else json.dumps(value)
    error = accuracy.error(place)
    text = rounded(number, last_place(number, error, MOST_DIGITS, 1 if number.is_integer() else math.inf))
    if max(abs(float(text) - number), error) <= tolerance.around(float(text)):
        return text
    shown = reading(number, error, MOST_DIGITS)
    covering = max(float(shown.error), abs(float(shown.text) - number) + error)
    return f"{{value: {shown.text}, tolerance: {{abs: {rounded_up(covering, 2)}}}}}"


def _label(text: str) -> str:
    return text if re.fullmatch(r"-?\w+(\.\d+)?", text, re.ASCII) and text not in NULLS else json.dumps(text)


def _edited(spec: Spec, edits: list[Edit]) -> Spec:
    """The spec after the edits. A value that an alias shares can't be changed without changing its other uses."""
    text, limit = spec.text, len(spec.text)
    for edit in sorted(edits, reverse=True):
        if edit.end > limit:
            raise _not_updatable(spec)
        text, limit = text[: edit.start] + edit.text + text[edit.end :], edit.start
    try:
        changed = parse_spec(text, spec.file)
    except Invalid:
        raise _not_updatable(spec) from None
    if _model_of(changed) != _model_of(spec):
        raise _not_updatable(spec)
    return changed


def _model_of(spec: Spec) -> dict[str, Any]:
    def contents(node: Node) -> Any:
        if isinstance(node.value, str):
            return node.value
        if isinstance(node.value, tuple):
            return [contents(item) for item in node.value]
        return {name: contents(entry.value) for name, entry in node.value.items()}

    return {name: contents(entry.value) for name, entry in spec.keys.items() if name != "expect"}


def _not_updatable(spec: Spec) -> Invalid:
    location = spec.keys["expect"].location if "expect" in spec.keys else Location(spec.file)
    message = "--update left this file alone: write `expect` as a block of its own, with no anchors or aliases in it."
    return Invalid(message, location)


def _replace_file(spec: Spec, text: str) -> None:
    """Write beside the file and rename over it, so that a reader sees the old file or the new one.

    Only root can give a file away, so another user's is written in place.
    """
    path = Path(spec.file).resolve()
    try:
        raw = path.read_bytes()
        before, codec = decode(raw)
        if raw.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):  # their codecs would write little-endian
            text, codec = f"\ufeff{text}", f"{codec}-be"
        if before != spec.text:
            raise Invalid("The file changed while it was being solved, so --update left it alone.", Location(spec.file))
        with tempfile.TemporaryDirectory(prefix=".estcli-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            _write(draft, "wb", text.encode(codec))
            if _takes_owner(draft, path):
                shutil.copymode(path, draft)
                draft.replace(path)
            else:
                _write(path, "r+b", text.encode(codec))
    except OSError as error:
        raise Invalid(f"--update can't write this file: {error.strerror}.", Location(spec.file)) from None


def _write(path: Path, mode: str, contents: bytes) -> None:
    with open(path, mode) as file:
        file.write(contents)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())


def _takes_owner(draft: Path, original: Path) -> bool:
    """Whether the draft has, or could be given, the original's user and group."""
    wanted, given = original.stat(), draft.stat()
    if (wanted.st_uid, wanted.st_gid) != (given.st_uid, given.st_gid):
        try:
            os.chown(draft, wanted.st_uid, wanted.st_gid)
        except OSError:
            return False
    return True
