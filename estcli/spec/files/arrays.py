"""Files that hold named arrays: JSON, .npz and .npy. None is ever unpickled."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from os.path import basename
from typing import IO, Any

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files.cells import TEXT
from estcli.spec.files.columns import Column, Decimal, Headers, Selection
from estcli.spec.files.packing import check_array, plain_name, unless_damaged
from estcli.spec.suggestions import quote

Loaders = list[tuple[str, Callable[[], np.ndarray]]]
_BY_NUMPY = "saved by numpy.save or numpy.savez"
_LAST_COMMA = re.compile(r",\s*[]}]\Z")


class NamedArrays(Headers):
    def __init__(self, loaders: Loaders, file: str, decimal: str | None) -> None:
        super().__init__([name for name, _ in loaders])
        self.loaders, self.file, self.decimal = loaders, file, Decimal(decimal)

    def select(self, names: tuple[str, ...], as_text: bool) -> Selection:
        return Selection({name: Column(name, self._cells(name), self.file, decimal=self.decimal) for name in names})

    def _cells(self, name: str) -> np.ndarray:
        location = Location(self.file)
        values = self.loaders[self.position(name, location)][1]()
        return as_cells(values, f"{quote(name)} in {basename(self.file)}", location)


def as_cells(values: np.ndarray, subject: str, location: Location) -> np.ndarray:
    if not values.size:
        raise Invalid(f"{subject} is empty.", location)
    if values.dtype.kind in "biuf":
        return values if values.dtype == bool else values.astype(float, copy=False)
    if values.dtype.kind == "c":
        return values.astype(complex, copy=False)
    if values.dtype.kind == "M":
        return np.where(np.isnat(values), "", np.datetime_as_string(values.astype("datetime64[us]"), "auto")).astype(
            TEXT
        )
    if values.dtype.kind in "UT":
        return np.asarray(np.strings.strip(values.astype(TEXT)), dtype=TEXT)
    raise Invalid(f"{subject} holds {values.dtype.name} values. Save numbers or text.", location)


def parse_json(text: str, file: str) -> Any:
    """JSON with each object as a tuple of its pairs, so that a repeated key shows. JSON Lines give a list."""
    text = re.sub(r"\n *(```|//|#).*", "\n", "\n" + text)[1:]  # comments
    text, joints = re.subn(r"\}(?=[ \t]*\n\s*\{)", "},", text)  # which no single document holds
    try:
        is_lines = joints and text.lstrip().startswith("{")
        return json.loads(f"[{text}]" if is_lines else text, object_pairs_hook=tuple, parse_int=float)
    except json.JSONDecodeError as error:
        cause = (
            "a comma follows the last entry" if _LAST_COMMA.search(error.doc[: error.pos + 1]) else error.msg.lower()
        )
        message = f"{basename(file)} is not valid JSON: {cause}, on line {error.lineno}."
        raise Invalid(message, Location(file, error.lineno, error.colno)) from None
    except RecursionError:
        raise Invalid(f"{basename(file)} is nested too deeply.", Location(file)) from None


def json_arrays(text: str, file: str) -> Loaders:
    """An object's arrays, the fields of a list of records, or a table in one of pandas' other forms."""
    document = parse_json(text, file)
    if _are_records(document):
        return _fields(document, file)
    if not isinstance(document, tuple):
        return _arrays([(plain_name(file).stem, document)], file)
    parts = dict(document)
    if parts and all(map(str.isdigit, parts)) and not any(isinstance(part, list | tuple) for part in parts.values()):
        return _arrays([(plain_name(file).stem, list(parts.values()))], file)  # a pandas Series
    if parts.keys() == {"name", "index", "data"} and not isinstance(parts["name"], list):
        return _arrays([(str(parts["name"] or plain_name(file).stem), parts["data"])], file)
    if _is_split(parts):
        names = [f"{name:g}" if isinstance(name, float) else str(name) for name in parts["columns"]]
        return _arrays([(name, [row[k] for row in parts["data"]]) for k, name in enumerate(names)], file)
    objects = [part for part in parts.values() if isinstance(part, tuple)]
    nested = [(name, value) for part in objects for name, value in part if isinstance(value, list)]
    if parts and len(objects) == len(parts) and not nested:
        return _by_two_keys(document, file)
    inner = _arrays(nested, file)
    inner += [loader for part in parts.values() if _are_records(part) for loader in _fields(part, file)]
    return _arrays(document, file) + [(name, load) for name, load in inner if name not in parts]


def _arrays(pairs: Iterable[tuple[str, Any]], file: str) -> Loaders:
    return [(name, partial(json_array, value, name, file)) for name, value in pairs]


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(record, tuple) for record in value)


def _fields(pairs: Iterable[tuple[tuple[str, Any], ...]], file: str) -> Loaders:
    def load(name: str) -> np.ndarray:
        return json_array([record.get(name) for record in records], name, file)

    records = [dict(record) for record in pairs]
    return [(name, partial(load, name)) for name in dict.fromkeys(name for record in records for name in record)]


def _is_split(parts: dict[str, Any]) -> bool:
    names, rows = parts.get("columns"), parts.get("data")
    if not (isinstance(names, list) and isinstance(rows, list)):
        return False
    return all(isinstance(row, list) and len(row) == len(names) for row in rows)


def _by_two_keys(document: tuple[tuple[str, Any], ...], file: str) -> Loaders:
    """{column: {row: value}} or {row: {column: value}}. Keys that are all numbers name rows; else either may."""
    outer = [(name, dict(part)) for name, part in document]
    inner = dict.fromkeys(key for _, part in outer for key in part)
    by_outer = _arrays([(name, [part.get(key) for key in inner]) for name, part in outer], file)
    if all(map(str.isdigit, inner)):
        return by_outer
    by_inner = _fields([part for _, part in document], file)
    return by_inner if all(name.isdigit() for name, _ in outer) else by_outer + by_inner


def json_array(value: Any, name: str, file: str) -> np.ndarray:
    shape: list[int] = []
    level = [value]
    while level and all(isinstance(item, list) and len(item) == len(level[0]) for item in level) and len(shape) < 8:
        shape.append(len(level[0]))
        level = [entry for item in level for entry in item]
    kinds = set(map(type, level))
    if kinds & {list, tuple}:
        message = f"{quote(name)} in {basename(file)} is not a number, a list, or a list of equally long lists."
        raise Invalid(message, Location(file))
    if kinds != {bool, type(None)} and str not in kinds:
        return np.array(level, dtype=bool if kinds == {bool} else float).reshape(shape)
    texts = ["" if item is None else str(item).encode(errors="replace").decode() for item in level]
    return np.array(texts, dtype=TEXT).reshape(shape)


def npy_array(stream: IO[bytes], file: str) -> np.ndarray:
    name, location = basename(file), Location(file)
    with unless_damaged(file, _BY_NUMPY):
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if dtype.hasobject:
            raise Invalid(f"{name} holds pickled objects, which are never loaded. Save a numeric array.", location)
        check_array(shape, file, dtype.itemsize)
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)


def npy_arrays(raw: bytes, file: str) -> Loaders:
    """A record array's fields, or else the one array under the file's name."""
    values = npy_array(io.BytesIO(raw), file)
    if values.dtype.names:
        return [(name, partial(values.__getitem__, name)) for name in values.dtype.names]
    return [(plain_name(file).stem, values.view)]


def npz_arrays(raw: bytes, file: str) -> Loaders:
    from zipfile import ZipFile

    def load(member: str) -> np.ndarray:
        with unless_damaged(file, _BY_NUMPY), archive.open(member) as stream:
            return npy_array(stream, file)

    with unless_damaged(file, _BY_NUMPY):
        archive = ZipFile(io.BytesIO(raw))
    return [(member.removesuffix(".npy"), partial(load, member)) for member in archive.namelist()]
