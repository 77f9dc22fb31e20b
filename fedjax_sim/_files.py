"""Writing files so that a crash leaves the old one whole, and users' text stays text."""

import contextlib
import csv
import errno
import hashlib
import io
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from fedjax_sim._errors import WriteError

# Spreadsheets run a cell that starts with one of these. A leading apostrophe makes it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
# pandas reads the last digit of a float wrongly unless it is asked not to. From 3.1 it is exact, and warns if asked.
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place only if the block ends well."""
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        sync(scratch)
        scratch.replace(path)
        sync(path.parent)
    except OSError as error:
        raise WriteError(path, error) from error
    finally:
        scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def appending(path: Path, length: int) -> Iterator[BinaryIO]:
    """Yield a stream that writes after the first `length` bytes of `path`. If the block fails, only those stay."""
    try:
        path.touch()
        os.truncate(path, length)
        with path.open("ab") as stream:
            yield stream
        sync(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.truncate(path, length)
        raise WriteError(path, error) from error


def sync(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk, where a power cut cannot take them."""
    if os.name != "posix":  # Windows cannot open a folder, or sync what is open for reading
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems sync no folders
            raise
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder, folder.parent):
        sync(path)


def file_checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def checksum(content: Any) -> str:
    """Of anything that `plain` can turn into JSON."""
    return hashlib.sha256(json.dumps(plain(content), sort_keys=True).encode()).hexdigest()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(plain(content), indent=2, ensure_ascii=False) + "\n")


def plain(value: Any) -> Any:
    """`value` in JSON's own types, with `None` for a number that is not finite."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def write_csv(path: Path, table: pd.DataFrame, digits: int | None = None) -> None:
    """Write `table` without its index, with no cell that a spreadsheet would run as a formula."""
    table = _map_text(table, _as_text)
    # A cell is quoted if it holds a character of the line ending, so a carriage return needs the long ending.
    texts = (*table.columns, *table.select_dtypes(exclude=["number", "bool"]).to_numpy().ravel())
    ending = "\r\n" if any(isinstance(text, str) and "\r" in text for text in texts) else "\n"
    with replacing(path) as scratch:
        table.to_csv(scratch, index=False, lineterminator=ending, float_format=f"%.{digits}g" if digits else None)


def csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    """Rows for a file that grows. Unlike in `write_csv`, how a cell is spelt depends on no other cell."""

    def cell(value: Any) -> Any:
        return _as_text(value) if isinstance(value, str) else None if value != value else value

    def line(row: Iterable[Any]) -> str:
        text = io.StringIO()
        csv.writer(text).writerow(map(cell, row))  # its long ending makes it quote a carriage return
        return text.getvalue().removesuffix("\r\n") + "\n"

    return "".join(map(line, rows)).encode()


def read_csv(path: Path | BinaryIO, text: tuple[str, ...] = ()) -> pd.DataFrame:
    """Read back what `write_csv` wrote. The columns in `text` are never taken for numbers."""
    table = pd.read_csv(path, dtype=dict.fromkeys(text, str), keep_default_na=False, na_values=[""], **_EXACT)
    return _map_text(table, unescaped)


def unescaped(cell: str) -> str:
    """Text as it was before `write_csv` kept a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _as_text(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _map_text(table: pd.DataFrame, change: Any) -> pd.DataFrame:
    def cell(value: Any) -> Any:
        return change(value) if isinstance(value, str) else value

    table = table.rename(columns=cell)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(cell)
    return table
