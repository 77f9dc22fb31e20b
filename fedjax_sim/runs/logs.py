"""What a run logs round by round, as tables in memory and as CSV files that grow at their ends."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedjax_sim import _files

Row = dict[str, Any]
Columns = dict[str, np.ndarray]

_FILES = {"row": "history.csv", "by_client": "aggregator_log.csv", "jobs": "jobs.csv"}


class Entry(NamedTuple):
    """What one round logged: its row of the history, and any rows of the aggregator's log and of the jobs."""

    row: Row
    by_client: Columns | None = None
    jobs: Columns | None = None


def history_of(log: Sequence[Entry]) -> pd.DataFrame:
    return pd.DataFrame([entry.row for entry in log])


def table_of(log: Sequence[Entry], part: str) -> pd.DataFrame:
    """All the rows of `by_client` or of `jobs`, each with its round."""
    tables = [table for entry in log if (table := _columns(entry, part))]
    names = dict.fromkeys(name for table in tables for name in table)

    def column(name: str) -> np.ndarray:
        return np.concatenate([one[name] if name in one else np.full(len(one["round"]), np.nan) for one in tables])

    return pd.DataFrame({name: column(name) for name in names})


class LogFiles:
    """The first `write` replaces each file, which mends what a kill left of it. Later ones append."""

    def __init__(self, run: Path) -> None:
        self._files = [_LogFile(run / name, part) for part, name in _FILES.items()]

    @property
    def history_columns(self) -> list[str]:
        return self._files[0].columns

    def write(self, log: list[Entry], rounds: int) -> None:
        """Bring the files up to the first `rounds` entries."""
        for file in self._files:
            file.write(log, rounds)


class _LogFile:
    def __init__(self, path: Path, part: str) -> None:
        self._path, self._part = path, part
        self.columns: list[str] = []
        self._rounds = self._length = 0

    def write(self, log: list[Entry], rounds: int) -> None:
        new = log[self._rounds : rounds]
        names = (name for entry in new for name in _columns(entry, self._part))
        columns = list(dict.fromkeys([*self.columns, *names]))
        if not columns:
            self._path.unlink(missing_ok=True)
        elif columns != self.columns or not self._path.is_file() or self._path.stat().st_size != self._length:
            with _files.replacing(self._path) as scratch, scratch.open("wb") as stream:
                stream.write(_files.csv_lines([columns]))
                stream.writelines(self._lines(log[:rounds], columns))
        elif new:
            with _files.appending(self._path, self._length) as stream:
                stream.write(b"".join(self._lines(new, columns)))  # at once, so that a reader finds whole rows
        self.columns, self._rounds, self._length = columns, rounds, self._path.stat().st_size if columns else 0

    def _lines(self, entries: list[Entry], columns: list[str]) -> Iterator[bytes]:
        for entry in entries:
            if self._part == "row":
                yield _files.csv_lines([[entry.row.get(name) for name in columns]])
            elif table := _columns(entry, self._part):
                empty = [None] * len(table["round"])
                yield _files.csv_lines(zip(*(table[n].tolist() if n in table else empty for n in columns), strict=True))


def _columns(entry: Entry, part: str) -> dict[str, Any]:
    if part == "row":
        return entry.row
    table = getattr(entry, part)
    return {"round": np.full(len(table["client"]), entry.row["round"])} | table if table else {}
