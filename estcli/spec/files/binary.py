"""Named arrays from MATLAB's files, recordings of sound and of IQ samples, and Parquet tables."""

from __future__ import annotations

import io
import struct
import warnings
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from os.path import basename
from typing import Any

import numpy as np

from estcli.errors import Invalid, Location
from estcli.spec.files.arrays import Loaders, json_array
from estcli.spec.files.packing import check_array, check_unpacked, plain_name, require_extra, unless_damaged

# From MathWorks' "MAT-File Format": the header's length, and the types of its data elements.
MAT_HEADER, MAT_MATRIX, MAT_COMPRESSED = 128, 14, 15
MAT_VALUES = frozenset([1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18])
# The classes of its matrices, of which the arrays hold values and no other matrices, and the flag of a complex one.
MAT_CELL, MAT_SPARSE, MAT_OPAQUE, MAT_ARRAYS, MAT_COMPLEX = 1, 5, 17, range(4, 16), 0x800
PARQUET_ROWS = 4096  # unpacked at a time


def mat_arrays(raw: bytes, file: str) -> Loaders:
    """Each variable, and each field of a structure. One row or column is a list, and a cell array may hold labels."""
    from scipy.io import loadmat, matlab, whosmat

    with unless_damaged(file, "saved by MATLAB"), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*data may be corrupt|invalid value")
        version = matlab.matfile_version(io.BytesIO(raw))[0]
        if version == 2:
            message = f"{basename(file)} is in MATLAB's format 7.3, which is not read here. Save it with `-v7`."
            raise Invalid(message, Location(file))
        if version == 1:
            _check_elements(memoryview(raw)[MAT_HEADER:], "<" if raw[MAT_HEADER - 2] == ord("I") else ">", file)
        listed = whosmat(io.BytesIO(raw))
        for _, shape, _ in listed:
            check_array(shape, file)
        saved = loadmat(io.BytesIO(raw), simplify_cells=True)
        variables = {name: saved[name] != 0 if kind == "logical" else saved[name] for name, _, kind in listed}
    fields = [pair for value in variables.values() if isinstance(value, dict) for pair in value.items()]
    pairs = [*variables.items(), *((name, value) for name, value in fields if name not in variables)]
    return [(name, partial(_mat_array, value, file)) for name, value in pairs if not isinstance(value, dict)]


def _check_elements(elements: memoryview, order: str, file: str, unpacked: int = 0) -> int:
    """Return the bytes unpacked so far. SciPy trusts each element's tag, and a wrong type would crash it."""
    for kind, body in _elements(elements, order):
        if kind == MAT_COMPRESSED:
            (stated,) = struct.unpack_from(order + "I", zlib.decompressobj().decompress(body, 8), 4)
            check_unpacked(unpacked := unpacked + stated, file)
            stream = zlib.decompressobj()
            body = memoryview(stream.decompress(body, stated + 16))
            if not stream.eof:
                raise ValueError("an element of another length than it states")
        if kind not in MAT_VALUES:
            unpacked = _check_elements(body, order, file, unpacked)
        if kind == MAT_MATRIX and len(body):
            _check_matrix(list(_elements(body, order)), order, file)
    return unpacked


def _elements(elements: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """The type and the contents of each."""
    while len(elements):
        kind, size = struct.unpack_from(order + "II", elements)
        kind, size = (kind & 0xFFFF, 0) if kind >> 16 else (kind, size)  # a small element lies within its tag
        if len(elements) < 8 + size or kind not in MAT_VALUES | {MAT_MATRIX, MAT_COMPRESSED}:
            raise ValueError("no such element")
        yield kind, elements[8 : 8 + size]
        elements = elements[8 + size + (0 if kind == MAT_COMPRESSED else -size % 8) :]


def _check_matrix(parts: Sequence[tuple[int, memoryview]], order: str, file: str) -> None:
    """After its flags, shape and name, it must hold what its class calls for."""
    flags, _ = struct.unpack(order + "II", parts[0][1])
    kind, is_complex = flags & 0xFF, bool(flags & MAT_COMPLEX)
    if kind == MAT_OPAQUE:  # a string, a table or another object, which has no shape
        return
    shape, are_values = np.frombuffer(parts[1][1], order + "i4"), [own in MAT_VALUES for own, _ in parts[3:]]
    if len(shape) < 2 or (shape < 0).any():
        raise ValueError("no such shape")
    check_array(shape, file)
    if kind in MAT_ARRAYS and are_values != [True] * ((3 if kind == MAT_SPARSE else 1) + is_complex):
        raise ValueError("an array without its values")
    if kind == MAT_CELL and len(are_values) != shape.prod():
        raise ValueError("a cell array without its cells")


def _mat_array(value: Any, file: str) -> np.ndarray:
    if hasattr(value, "toarray"):
        with unless_damaged(file, "saved by MATLAB"):
            value = value.tocsc()
            value.check_format()  # SciPy doesn't check a sparse matrix's indices before it writes to them
            if (np.diff(value.indptr) < 0).any():
                raise ValueError("columns out of order")
            return np.squeeze(value.toarray())
    values = np.asarray(value)
    if values.dtype != object:
        return values
    cells = [cell if np.size(cell) else "" for cell in values.flat]
    return np.array(cells).reshape(values.shape) if all(map(np.isscalar, cells)) else values


def wav_arrays(raw: bytes, file: str) -> Loaders:
    """`samples`, with full scale at 1 and a column for each channel, and their `rate`."""
    from scipy.io import wavfile

    with unless_damaged(file, "saved as a WAV file of PCM or floating-point samples"), warnings.catch_warnings():
        warnings.simplefilter("ignore", wavfile.WavFileWarning)  # of chunks that hold no samples
        warnings.filterwarnings("error", "Reached EOF", wavfile.WavFileWarning)
        rate, samples = wavfile.read(io.BytesIO(raw))
    check_array(samples.shape, file)
    if samples.dtype.kind != "f":
        full_scale = 2.0 ** (8 * samples.itemsize - 1)
        samples = samples / full_scale - (samples.dtype.kind == "u")
    return [("samples", samples.view), ("rate", partial(np.array, rate))]


def cf32_arrays(raw: bytes, file: str) -> Loaders:
    """Pairs of little-endian 32-bit floats, as GNU Radio and SigMF write them, under the file's name."""
    with unless_damaged(file, "saved as pairs of 32-bit floats"):
        samples = np.frombuffer(raw, "<c8")
    check_array(samples.shape, file, 16)
    return [(plain_name(file).stem, samples.view)]


def parquet_arrays(raw: bytes, file: str) -> Loaders:
    require_extra("pyarrow", "parquet", file)
    import pyarrow
    from pyarrow.parquet import ParquetFile

    def load(name: str) -> np.ndarray:
        with unless_damaged(file, "saved as a Parquet table of numbers, text or dates"):
            chunks = (group.column(k) for group in groups for k in range(group.num_columns))
            chunks_of_name = [x for x in chunks if x.path_in_schema == name or x.path_in_schema.startswith(name + ".")]
            check_array([sum(chunk.num_values for chunk in chunks_of_name)], file)
            check_unpacked(sum(chunk.total_uncompressed_size for chunk in chunks_of_name), file)
            pieces, size = [], 0
            for batch in table.iter_batches(PARQUET_ROWS, columns=[name]):  # a repeated text is stored only once
                check_unpacked(size := size + batch.nbytes, file)
                pieces.append(batch.column(0))
            column = pyarrow.chunked_array(pieces, table.schema_arrow.field(name).type)
            values = column.to_numpy()
            return json_array(column.to_pylist(), name, file) if values.dtype == object else values

    with unless_damaged(file, "saved as a Parquet table"):
        table = ParquetFile(io.BytesIO(raw), page_checksum_verification=True)
        groups = [table.metadata.row_group(i) for i in range(table.num_row_groups)]
        return [(name, partial(load, name)) for name in table.schema_arrow.names]
