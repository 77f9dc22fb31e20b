"""Parquet: one file, or a folder of parts whose subfolders are named like `site=north`."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from fedjax_sim._errors import InputError
from fedjax_sim.data import _paths, limits
from fedjax_sim.data.folder import damaged
from fedjax_sim.data.tables.raw_cells import CellRequest, Cells, cells_of, chosen, refuse_large

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def from_parquet(path: Path, request: CellRequest) -> Cells:
    from pyarrow import parquet

    files = _paths.parquet_parts(path) or [path]
    allowance = _Allowance(path, limits.unpacked(sum(file.stat().st_size for file in files)))
    tables, names, rows = [], [], 0
    try:
        for file in files:
            keys = dict(unquote(folder).split("=", 1) for folder in file.relative_to(path).parts[:-1] if "=" in folder)
            with parquet.ParquetFile(file) as part:
                stored, length = part.schema_arrow.names, part.metadata.num_rows
                own = [*stored, *(key for key in keys if key not in stored)]
                places, rows = chosen(own, request), rows + length
                refuse_large(rows, len(places), str(path))
                columns = {
                    name: _column(part, at, allowance) if at < len(stored) else _constant(keys[own[at]], length)
                    for name, at in places.items()
                }
            tables.append(pa.table(columns))
            names += [name for name in own if name not in names]
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise damaged(path, f"{error!s:.200}") from None
    cells = cells_of(str(path), names, dict(zip(table.column_names, table.columns, strict=True)), rows)
    cells.kind = "parquet"
    return cells


class _Allowance:
    """The bytes of text that may be unpacked. A file stores a text once, however many rows have it."""

    def __init__(self, path: Path, most: int) -> None:
        self.path, self.most, self.used = path, most, 0

    def spend(self, size: int, column: str) -> None:
        self.used += size
        advice = f"Add the column {column!r} to data.drop"
        limits.refuse_above(self.most, self.used, f"bytes or more in {self.path} when unpacked", advice)


def _column(part: Any, at: int, allowance: _Allowance) -> pa.ChunkedArray:
    name, kind = part.schema_arrow.names[at], part.schema_arrow.types[at]
    twin = part.schema_arrow.get_all_field_indices(name).index(at)
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_nested(kind):
        raise InputError(f"{allowance.path}: column {name!r} holds {kind!s:.60}; add it to data.drop")
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return part.read([name]).column(twin)
    leaf = next(leaf for leaf in range(len(part.schema)) if part.schema.column(leaf).path == name)
    sizes = [part.metadata.row_group(n).column(leaf).total_uncompressed_size for n in range(part.num_row_groups)]
    if pa.types.is_dictionary(kind) or max(sizes, default=0) > allowance.most:
        allowance.spend(sum(sizes), name)
        return part.read([name]).column(twin)
    # No cell is longer than its row group's column, so a batch of this many rows is a small part of the allowance.
    rows, chunks = np.clip(allowance.most // (4 * max([1, *sizes])), 1, 2**16), []
    for batch in part.iter_batches(rows, columns=[name], use_threads=False):
        allowance.spend(batch.nbytes, name)
        chunks.append(batch.column(twin))
    return pa.chunked_array(chunks, part.schema_arrow.types[at])


def _constant(value: str, rows: int) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["" if value == _NO_VALUE else value])
