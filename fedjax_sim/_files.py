"""Writing files so that a crash leaves the old one whole, and users' text stays text."""

import contextlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedjax_sim._errors import WriteError

# Spreadsheets run a cell that starts with one of these. A leading apostrophe makes it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place only if the block ends well."""
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        raise WriteError(path, error) from error
    finally:
        scratch.unlink(missing_ok=True)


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
    table = _map_text(table, lambda text: f"'{text}" if _FORMULA.match(text) else text)
    with replacing(path) as scratch:
        table.to_csv(scratch, index=False, float_format=f"%.{digits}g" if digits else None)


def read_csv(path: Path, text: tuple[str, ...] = ()) -> pd.DataFrame:
    """Read back what `write_csv` wrote. The columns in `text` are never taken for numbers."""
    table = pd.read_csv(path, dtype=dict.fromkeys(text, str), keep_default_na=False, na_values=[""])
    return _map_text(table, lambda cell: cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell)


def _map_text(table: pd.DataFrame, change: Any) -> pd.DataFrame:
    def cell(value: Any) -> Any:
        return change(value) if isinstance(value, str) else value

    table = table.rename(columns=cell)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(cell)
    return table
