"""Several table files as one table, their columns matched by name."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals

from fedjax_sim._errors import InputError, unknown
from fedjax_sim.data._folder import File
from fedjax_sim.data._names import find, loosely, matching, pair_up
from fedjax_sim.data._tables._cells import Cells, Request, refuse_large
from fedjax_sim.data._tables._formats import read_cells
from fedjax_sim.data._tables._options import Options
from fedjax_sim.data._tables._text_file import refuse_long
from fedjax_sim.data._tables._values import Kind, Notation, Values, categories, kind_of, parse_columns

SPLIT_BY = "partition.column or data.split_by"  # a config copies the first into the second
_PLURALS = {"number": "numbers", "date": "dates", "text": "text"}


@dataclass
class Table:
    """Typed columns of equal length, and an account of what did not make it into them.

    Attributes:
        numbers: each row's place among all that were read.
        place: where the row with a given number is, as in `a.csv, line 7`.
        origins: columns that are not in the files but say which file a row is from, such as `file` and `folder`.
        file_key: the one of them that tells the training files apart, if there are several.
        first_test_row: the number of the first row that came from `test_path`.
        text_labels: the file declares its target to be text, so labels such as "1" stay text.
        usual: the decimal mark and the order of day and month, where the files agree on them.
    """

    columns: dict[str, Values]
    numbers: np.ndarray
    place: Callable[[int], str] = "row {}".format
    file_rows: Sequence[int] = ()
    origins: dict[str, pd.Categorical] = field(default_factory=dict)
    file_key: str | None = None
    first_test_row: float = np.inf
    text_labels: bool = False
    usual: Mapping[str, str] = field(default_factory=dict)
    dropped_columns: dict[str, str] = field(default_factory=dict)
    dropped_rows: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, name: str) -> Values:
        return self.columns[name] if name in self.columns else self.origins[name]

    @property
    def in_test_files(self) -> np.ndarray:
        return self.numbers >= self.first_test_row

    def find(self, name: str, option: str) -> str:
        return find(name, [*self.columns, *(key for key in self.origins if key not in self.columns)], option)

    def locate(self, rows: np.ndarray) -> str:
        """Where the first row that this mask marks is."""
        return self.place(int(self.numbers[rows.argmax()]))

    def take(self, rows: np.ndarray) -> None:
        """Keep these rows in this order, a column at a time so that the table is never held twice."""
        self.numbers = self.numbers[rows]
        for columns in (self.columns, self.origins):
            for name, values in columns.items():
                columns[name] = values[rows]

    def drop_rows(self, rows: np.ndarray, reason: str) -> None:
        if rows.any():
            self.dropped_rows[reason] += int(rows.sum())
            self.take(~rows)

    def drop(self, name: str, reason: str) -> None:
        del self.columns[name]
        self.dropped_columns[name] = reason


class Part(NamedTuple):
    """One typed file."""

    where: str
    columns: dict[str, Values]
    locate: Callable[[int], str]
    rows: int
    sparse: bool = False


def read_tables(sources: Sequence[Path | File], options: Options, test_sources: Sequence[Path] = ()) -> Table:
    """Read and stack `sources`, then `test_sources`, which need not have the columns that are only split by."""
    request, notation = Request(options, [options.target], functools.partial(_wanted, options)), Notation(options)
    parts: list[Part] = []
    spellings: dict[str, None] = {}  # every column so far, as the first file that has it spells it
    dropped: dict[str, str] = {}
    dropped_rows, formats, text_labels = Counter[str](), set[str](), True
    every: list[Path | File] = [*sources, *test_sources]
    for source in every:
        cells = read_cells(source, request)
        if not parts and isinstance(source, Path) and cells.kind == "text":
            alike = [each for each in every if isinstance(each, Path) and each.suffix == source.suffix]
            refuse_long(alike if len(alike) > 1 else [], len(cells.columns), f"{source} and the other files")
        dropped |= {name: "listed in data.drop" for name in cells.names if name not in cells.columns}
        dropped |= _drop_copies(cells, options)
        if cells.nameless:
            dropped["a column without a name"] = "taken for a row index"
        renamed = {there: first for first, there in pair_up(spellings, cells.names).items()}
        spellings |= dict.fromkeys(renamed.get(name, name) for name in cells.names)
        target = find(options.target, cells.names, cells.where)
        text_labels &= cells.kind == "typed" and "string" in str(cells.columns[target].type)
        refuse_large(
            cells.rows + sum(part.rows for part in parts), len(cells.columns), f"the files up to {cells.where}"
        )
        columns = parse_columns(cells, _kinds(options, cells.columns), notation)
        columns = {renamed.get(name, name): values for name, values in columns.items()}
        parts.append(Part(cells.where, columns, cells.locate, cells.rows, cells.kind == "sparse"))
        dropped_rows, formats = dropped_rows + cells.dropped_rows, formats | {cells.kind}
        pa.default_memory_pool().release_unused()

    _refuse_idle(options, spellings, formats)
    for name in pair_up(options.split_by, spellings).values():
        for part in parts[len(sources) :]:
            part.columns.setdefault(name, _gaps("text", part.rows))
    table = stack(parts, options)
    table.dropped_columns, table.dropped_rows = dropped | table.dropped_columns, dropped_rows
    table.usual = {option: next(iter(seen)) for option, seen in notation.seen.items() if len(seen) == 1}
    table.first_test_row, table.text_labels = sum(table.file_rows[: len(sources)]), text_labels
    return table


def _roles(options: Options, names: Collection[str]) -> set[str]:
    """The columns that are not inputs, and are needed all the same."""
    roles = (options.target, options.time, options.group, *options.split_by, *(options.series_by or ()))
    return {name for role in roles if role is not None for name in matching(role, names)}


def _wanted(options: Options, names: Mapping[str, str]) -> list[str]:
    dropped = {name for pattern in options.drop for name in matching(pattern, names)}
    needed = _roles(options, names)
    return [name for name, written in names.items() if name in needed or not {name, written} & dropped]


def _kinds(options: Options, names: Collection[str]) -> dict[str, Kind | None]:
    """How each column is to be read. A later line wins."""
    stated: list[tuple[Sequence[str | None], Kind | None]] = [
        (options.numeric, "number"),
        ([*options.split_by, *(options.series_by or ()), options.group], "key"),
        (options.categorical, "text"),
        ([options.time], None),
        (options.dates, "date"),
        ([options.target], "label" if options.task == "classification" else "number"),
    ]
    return dict.fromkeys(names) | {
        name: kind for patterns, kind in stated for pattern in patterns if pattern for name in matching(pattern, names)
    }


def _drop_copies(cells: Cells, options: Options) -> dict[str, str]:
    """A column that comes twice under one name is read once."""
    dropped = {}
    for name, first in cells.names.items():
        if name != first and name in cells.columns and first in cells.columns:
            if cells.columns[name].equals(cells.columns[first]):
                dropped[name] = f"a copy of {first}"
                del cells.columns[name]
            elif first in _roles(options, cells.names):
                raise InputError(f"{cells.where} has two columns called {first!r}; add {name!r} to data.drop")
    return dropped


def _refuse_idle(options: Options, names: Collection[str], formats: set[str]) -> None:
    patterns = {option: getattr(options, option) for option in ("drop", "dates", "categorical", "numeric")}
    for option, listed in (
        patterns | {"missing": options.missing if isinstance(options.missing, Mapping) else ()}
    ).items():
        for pattern in listed:
            if not matching(pattern, names):
                raise InputError(f"data.{option}: {unknown('column', pattern, names)}")
    options.require("text" in formats, "a file of separated text", "separator")
    options.require("workbook" in formats, "an Excel workbook", "sheet")
    options.require(formats & {"text", "workbook"}, "a file of separated text, or a workbook", "header", "skip_lines")


def stack(parts: Sequence[Part], options: Options) -> Table:
    """The parts' rows, one part after another. The parts are emptied on the way."""
    starts = np.cumsum([0, *(part.rows for part in parts)])

    def place(row: int) -> str:
        at = int(np.searchsorted(starts, row, side="right")) - 1
        return parts[at].locate(int(row - starts[at]))

    table = Table({}, np.arange(starts[-1]), place, [part.rows for part in parts])
    for name in dict.fromkeys(name for part in parts for name in part.columns):
        for part in (part for part in parts if part.sparse):
            part.columns.setdefault(name, np.zeros(part.rows, np.int8))
        lacking = [part.where for part in parts if name not in part.columns]
        if lacking and options.unshared == "refuse":
            having = next(part.where for part in parts if name in part.columns)
            raise InputError(
                f"{lacking[0]} has no column {name!r}, which {having} has. Rename it, or set data.unshared: "
                "drop leaves out the columns that some files lack, and fill treats them as missing there"
            )
        if lacking and options.unshared == "drop":
            table.dropped_columns[name] = "not in every file"
            continue
        values = _joined(name, parts)
        merge = kind_of(values) == "text" and not options.case_sensitive
        table.columns[name] = _one_spelling(name, values, options.case_sensitive, table) if merge else values
    return table


def _joined(name: str, parts: Sequence[Part]) -> Values:
    pieces = [part.columns.pop(name, None) for part in parts]
    if len(pieces) == 1:
        return pieces[0]
    filled = [piece is not None and not pd.isna(piece).all() for piece in pieces]
    examples = {kind_of(piece): at for at, piece in reversed(list(enumerate(pieces))) if filled[at]}
    if len(examples) > 1:
        (usual, here), (odd, there) = sorted(examples.items(), key=lambda example: example[0] == "text")[:2]
        row = int(pd.notna(pieces[there]).argmax())
        raise InputError(
            f"{parts[there].locate(row)}, column {name!r}: {str(pieces[there][row])!r} is {odd}, "
            f"but {parts[here].where} has {_PLURALS[usual]} there. "
            "Correct it, or add the column to data.categorical or data.drop"
        )
    kind = next(iter(examples), "number")
    pieces = [
        piece if full else _gaps(kind, part.rows) for piece, full, part in zip(pieces, filled, parts, strict=True)
    ]
    return union_categoricals(pieces) if kind == "text" else np.concatenate(pieces)


def _gaps(kind: str, rows: int) -> Values:
    if kind == "text":
        return categories(np.full(rows, -1), [])
    return np.full(rows, np.datetime64("NaT", "us") if kind == "date" else np.float32("nan"))


def _one_spelling(name: str, values: pd.Categorical, case_sensitive: bool | None, table: Table) -> pd.Categorical:
    """`Male` and `male` are one category, spelt as most rows spell it. `a` and `A` may well be two."""
    words, counts = values.categories.tolist(), np.bincount(values.codes + 1, minlength=len(values.categories) + 1)[1:]
    commonest: dict[str, str] = {}
    for at in np.argsort(-counts, kind="stable"):
        word, loose = words[at], loosely(words[at])
        words[at] = commonest.setdefault(loose, word)
        if words[at] != word and len(loose) < 3 and loose != "no" and case_sensitive is None:
            raise InputError(
                f"{table.locate(values.codes == at)}, column {name!r}: {word!r} differs from {words[at]!r} only in "
                "case or punctuation. Set data.case_sensitive to true if they are two values, or false if they are one"
            )
    if len(commonest) < len(words):
        old, new = next(pair for pair in zip(values.categories, words, strict=True) if pair[0] != pair[1])
        table.notes.append(f"{name}: spellings such as {old!r} and {new!r} are read as one")
    return renamed(values, words)


def renamed(values: pd.Categorical, words: Sequence[str]) -> pd.Categorical:
    """`values` with a new word for each category. Those that get the same word become one."""
    codes, distinct = pd.factorize(np.array(words, object))
    return categories(np.append(codes, -1)[values.codes], distinct)


def repeated(names: Sequence[str], rows: Sequence[int]) -> pd.Categorical:
    """A column that holds each file's name on each of its rows."""
    codes, distinct = pd.factorize(np.array(names, object))
    return categories(np.repeat(codes.astype(np.int32), rows), distinct)


def plain_values(values: pd.Categorical) -> np.ndarray:
    """A text column's categories: as numbers if they all are (so 2 sorts before 10, but 007 stays), else as text."""
    words: list[Any] = values.categories.tolist()
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", word, re.ASCII) for word in words):
        return np.array(words, object).astype(np.int64)
    if all(re.fullmatch(r"-?(0|[1-9]\d{0,8})([.,]\d+)?([eE][-+]?\d\d?)?", word, re.ASCII) for word in words):
        numbers = np.array([float(word.replace(",", ".")) for word in words])
        if len(set(numbers)) == len(words):
            return numbers
    return np.array(words, object)
