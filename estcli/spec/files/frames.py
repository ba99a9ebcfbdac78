"""Named arrays that are already in memory: a mapping, a record array, or a data frame of pandas, Polars or Arrow."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from numbers import Complex, Real
from typing import Any

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files.arrays import Loaders
from estcli.spec.files.cells import TEXT
from estcli.spec.suggestions import quote

MISSING = ("None", "nan", "<NA>", "NaT")  # how the libraries print their marks for a gap


def frame_arrays(frame: Any, file: str) -> Loaders:
    if hasattr(frame, "to_frame"):  # a series
        frame = frame.to_frame()
    if hasattr(frame, "reset_index"):  # pandas keeps some columns as the index
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame
    if isinstance(frame, Mapping):
        names = list(frame)
    elif isinstance(frame, np.ndarray):
        names = list(frame.dtype.names or ())
    else:
        names = list(getattr(frame, "column_names", getattr(frame, "columns", ())))
    if not names:
        message = f"This {type(frame).__name__} has no named columns. Give a path, a data frame or {{'y': values}}."
        raise Invalid(message, Location(file))
    return [(str(name), partial(_array, frame, name, file)) for name in names]


def _array(frame: Any, name: Any, file: str) -> np.ndarray:
    """A copy, as numbers, flags, dates or text. A duration is in days, as a difference of dates is."""
    column = frame[name]
    try:
        if isinstance(column, np.ma.MaskedArray):
            column = column.tolist()
        values = np.array(column)
        if values.dtype == object:
            values = _of_objects(values)
    except ValueError:
        message = f"{quote(str(name))} is not a number, a list, or a list of equally long lists."
        raise Invalid(message, Location(file)) from None
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "D")
    return np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values


def _of_objects(values: np.ndarray) -> np.ndarray:
    cells = values.ravel().tolist()
    if any(isinstance(cell, list | tuple | np.ndarray) for cell in cells):  # each cell holds a row of a matrix
        return np.array(values.tolist())
    cells = [None if not isinstance(cell, str) and str(cell) in MISSING else cell for cell in cells]
    present = [cell for cell in cells if cell is not None]
    if all(isinstance(cell, Complex) and not isinstance(cell, bool) for cell in present):
        kind = float if all(isinstance(cell, Real) for cell in present) else complex
        return np.array([np.nan if cell is None else cell for cell in cells], kind).reshape(values.shape)
    return np.array(["NA" if cell is None else str(cell) for cell in cells], TEXT).reshape(values.shape)
