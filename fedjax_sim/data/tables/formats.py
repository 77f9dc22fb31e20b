"""Reading a table in whichever format it has."""

import contextlib
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa

from fedjax_sim._errors import InputError
from fedjax_sim.data import limits
from fedjax_sim.data.folder import UNPACKERS, File, reading
from fedjax_sim.data.tables._parquet import from_parquet
from fedjax_sim.data.tables._text_file import from_text, open_text, refuse_long
from fedjax_sim.data.tables._workbook import from_workbook
from fedjax_sim.data.tables.raw_cells import FORMATS, CellRequest, Cells, cells_of, chosen, refuse_large

_NOT_READ = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".pkl", ".pickle", ".feather", ".arrow", ".h5", ".mat")
# These two formats often come without a suffix, and cannot be mistaken for any other.
_ARFF = re.compile(r"(?:\s|%.*\n)*+@relation\s", re.IGNORECASE)
_LIBSVM = re.compile(r"(?:#.*\n)*+[-+\d.e]+(?:[ \t]+(?:qid|\d+):[-+\d.e]+){2}")


def read_cells(source: Path | File | pd.DataFrame, request: CellRequest) -> Cells:
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "the table", request)
    if isinstance(source, File):
        with _decoding(source.where, request):
            return from_text(source, source.where, request)
    suffix = (Path(source.stem) if source.suffix.lower() in UNPACKERS else source).suffix.lower()
    if suffix in _NOT_READ:
        raise InputError(f"{source}: a {suffix} file is not read. The formats are {FORMATS}")
    with reading(source):
        if suffix in (".parquet", ".pq") or source.is_dir():
            return from_parquet(source, request)
        if suffix in (".xlsx", ".xlsm"):
            return from_workbook(source, request)
        with _decoding(source, request):
            return _from_any_text(source, suffix, request)


@contextlib.contextmanager
def _decoding(where: object, request: CellRequest) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{where} is not {request.reading.encoding} text. Save it as UTF-8, or set data.encoding: "
            "cp1252 for Excel's CSV in Western Europe, utf-16 for its Unicode Text"
        ) from None


def _from_any_text(path: Path, suffix: str, request: CellRequest) -> Cells:
    with open_text(path, request.reading.encoding) as text:
        start = text.read(2**16)
    if suffix == ".arff" or _ARFF.match(start):
        name, read = "ARFF", _from_arff
    elif suffix in (".svm", ".libsvm", ".svmlight") or _LIBSVM.match(start):
        name, read = "LIBSVM", _from_libsvm
    elif suffix in (".json", ".jsonl", ".ndjson"):
        name, read = "JSON", _from_json
    else:
        return from_text(path, str(path), request)
    refuse_long([path], 1, str(path), limits.DOCUMENT_BYTES)
    try:
        with open_text(path, request.reading.encoding) as text:
            return read(text, path, request)
    except (InputError, UnicodeDecodeError):
        raise
    except (ValueError, TypeError, LookupError, OSError, RuntimeError, StopIteration, MemoryError) as error:
        raise InputError(f"{path} cannot be read as {name} ({error!s:.120}). Correct it, or save it as CSV") from None


def _from_arff(text: IO[str], path: Path, request: CellRequest) -> Cells:
    from scipy.io.arff import loadarff

    rows, attributes = loadarff(text)
    frame = pd.DataFrame(rows)
    nominal = [name for name in attributes.names() if attributes[name][0] == "nominal"]
    cells = _from_frame(frame.assign(**{name: np.char.decode(rows[name]) for name in nominal}), str(path), request)
    cells.kind, cells.categorical = "arff", nominal
    return cells


def _from_libsvm(text: IO[str], path: Path, request: CellRequest) -> Cells:
    from sklearn.datasets import load_svmlight_file

    x, y = load_svmlight_file(io.BytesIO(text.read().encode()), dtype=np.float32, zero_based=True)
    refuse_large(len(y), x.shape[1], str(path))
    frame = pd.DataFrame(x.toarray()).add_prefix("x").iloc[:, int(0 not in x.indices) :]
    cells = _from_frame(frame.assign(label=y), str(path), request)
    cells.kind = "libsvm"
    return cells


def _from_json(text: IO[str], path: Path, request: CellRequest) -> Cells:
    """A record on each line, a list of records, or a mapping of columns."""
    lines = list(filter(str.strip, text))
    one_per_line = len(lines) > 1 and all(line.strip()[0] + line.strip()[-1] == "{}" for line in lines[:2])
    content = list(map(json.loads, lines)) if one_per_line else json.loads("".join(lines))
    parts = content.values() if isinstance(content, dict) else content
    cells = len(parts) * len({key for part in parts if isinstance(part, dict) for key in part})
    limits.refuse_above(limits.unpacked(path.stat().st_size), 8 * cells, f"bytes in {path} when its gaps are filled")
    return _from_frame(pd.DataFrame(content).convert_dtypes(), str(path), request)


def _from_frame(frame: pd.DataFrame, where: str, request: CellRequest) -> Cells:
    names, columns = list(map(str, frame.columns)), {}
    places = chosen(names, request)
    refuse_large(len(frame), len(places), where)
    for name, at in places.items():
        column = frame.iloc[:, at]
        if column.dtype == object:  # it may mix types
            column = column.astype("string")
        elif isinstance(column.dtype, np.dtype):
            column = column.astype(column.dtype.newbyteorder("="))
        columns[name] = pa.table({name: pa.array(column)})[0]
    return cells_of(where, names, columns, len(frame))
