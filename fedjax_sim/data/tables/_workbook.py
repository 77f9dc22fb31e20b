"""Excel workbooks."""

import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fedjax_sim._errors import InputError, unknown
from fedjax_sim.data import limits
from fedjax_sim.data.folder import damaged
from fedjax_sim.data.tables import raw_cells
from fedjax_sim.data.tables.options import Reading
from fedjax_sim.data.tables.raw_cells import CellRequest, Cells, Header, Row

Place = tuple[int, int]  # a row and a column, from 1


def from_workbook(path: Path, request: CellRequest) -> Cells:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limits.refuse_above(limits.WORKBOOK_BYTES, size, f"bytes in {path} when unpacked", "Save it as CSV or Parquet")
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as stream:  # warnings are about styles
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            title, header = _choose_sheet(path, {sheet.title: sheet for sheet in book.worksheets}, request)
            where = f"{path}, sheet {title!r}"
            rows = _within_limit(_body(book[title], header, request, where), header, request, path)
            cells = raw_cells.gather(rows, header, request, where, "row")
    except InputError:
        raise
    except (LookupError, SyntaxError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise damaged(path, f"{error!s:.120}") from None  # openpyxl passes on whatever a broken part causes
    cells.kind = "workbook"
    return cells


def _choose_sheet(path: Path, sheets: dict[str, Any], request: CellRequest) -> tuple[str, Header]:
    named, tops = request.reading.sheet, {}
    if named is not None and named not in sheets:
        raise InputError(f"data.sheet: {path}: {unknown('sheet', named, sheets)}")
    for title in [named] if named else sheets:
        top = [cells for _, cells in itertools.islice(_rows(sheets[title], request.reading), raw_cells.HEADER_WITHIN)]
        width = max(map(len, top), default=0)  # a sheet leaves out the empty cells at the end of a row
        tops[title] = [[*cells, *[""] * (width - len(cells))] for cells in top]
    headers = {title: raw_cells.find_header(top, request) for title, top in tops.items()}
    tables = [title for title, header in headers.items() if header.matches]
    if not tables:
        raise raw_cells.no_header(str(path), request, [row for top in tops.values() for row in top])
    if len(tables) > 1:
        raise InputError(f"{path} has such a table on the sheets {', '.join(map(repr, tables))}; set data.sheet")
    return tables[0], headers[tables[0]]


def _rows(sheet: Any, reading: Reading) -> Iterator[Row]:
    def text(value: Any) -> str:
        if not isinstance(value, float):
            return "" if value is None else str(value)
        # A fourth decimal keeps a true number such as 1.234 from being taken for text with a thousands point.
        return re.sub(r"^(-?\d{1,3}\.\d{3})$", r"\g<1>0", repr(value)).replace(".", reading.decimal or ".")

    sheet.reset_dimensions()  # some programs record a wrong size
    first = reading.skip_lines + 1
    return enumerate((list(map(text, row)) for row in sheet.iter_rows(first, values_only=True)), first)


def _body(sheet: Any, header: Header, request: CellRequest, where: str) -> Iterator[Row]:
    """The rows below the header. A cell that is merged down several rows has its value in each."""
    merged, unsaved = _merged_and_unsaved(sheet)
    read, above = {at + 1 for at in raw_cells.chosen(header.names, request).values()}, header.rows_taken
    for (row, column), name in unsaved.items():
        if row > above + request.reading.skip_lines and column in read:
            raise InputError(
                f"{where}, cell {name} has a formula whose value was never saved. "
                "Open the workbook in a spreadsheet program and save it, or add the column to data.drop"
            )
    spans: dict[int, tuple[int, str]] = {}  # by column, the last row of a merged cell and its value
    for row, cells in itertools.islice(_rows(sheet, request.reading), above, None):
        spans |= {at: (last, cells[at]) for at, last in merged.get(row, ()) if at < len(cells)}
        for at, (last, value) in spans.items():
            if row <= last and cells:
                cells += [""] * (at + 1 - len(cells))
                cells[at] = value
        yield row, cells


def _merged_and_unsaved(sheet: Any) -> tuple[dict[int, list[Place]], dict[Place, str]]:
    """What openpyxl leaves out when it streams a sheet.

    Returns:
        By its first row, each merged cell's column from 0 and its last row; and the formulas that have no value.
    """
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

    merged: dict[int, list[Place]] = {}
    formulas: dict[str, str] = {}
    with sheet._get_source() as stream:
        for _, element in ElementTree.iterparse(stream):
            tag = element.tag.rpartition("}")[2]
            if tag == "mergeCell":
                left, top, _, bottom = range_boundaries(element.attrib["ref"])
                merged.setdefault(top, []).append((left - 1, bottom))
            elif tag == "c" and element.find("{*}f") is not None and element.get("t") != "str":
                formulas[element.get("r", "A1")] = element.findtext("{*}v") or ""
            elif tag == "row":
                element.clear()
    # Programs that cannot calculate leave a formula's value out, or write 0 for every one.
    placeholders = ("", "0") if len(formulas) > 2 and set(formulas.values()) == {"0"} else ("",)
    return merged, {coordinate_to_tuple(name): name for name, value in formulas.items() if value in placeholders}


def _within_limit(rows: Iterator[Row], header: Header, request: CellRequest, path: Path) -> Iterator[Row]:
    """A workbook stores a text once, however many cells show it."""
    read, size, most = raw_cells.chosen(header.names, request).values(), 0, limits.unpacked(path.stat().st_size)
    for row, cells in rows:
        size += sum(len(cells[at]) for at in read if at < len(cells))
        limits.refuse_above(most, size, f"bytes or more in {path} when unpacked", "Add long texts to data.drop")
        yield row, cells
