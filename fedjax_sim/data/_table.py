"""The `table` source: the user's own files."""

import functools
from typing import Any

from fedjax_sim._errors import InputError
from fedjax_sim.data import _paths
from fedjax_sim.data.dataset import Dataset
from fedjax_sim.data.folder import files_checksum
from fedjax_sim.data.tables._fitting import assemble
from fedjax_sim.data.tables._merging import repeated
from fedjax_sim.data.tables._reading import read_tables
from fedjax_sim.data.tables.options import Options


@functools.wraps(Options, assigned=["__doc__"], updated=[])  # its signature is that of `Options`
def table(**given: Any) -> Dataset:
    options = Options(**given)
    test_files = [] if options.test_path is None else _paths.expand(options.test_path, "data.test_path")
    held_out = {file.resolve() for file in test_files}
    files = [file for file in _paths.expand(options.path, "data.path") if file.resolve() not in held_out]
    if not files:
        raise InputError("data.path and data.test_path are the same files; leave test_path out to have them split")

    rows = read_tables(files, options, test_files)
    namings = {"file": _paths.file_names, "source_file": _paths.file_names, "folder": _paths.folder_names}
    for key, naming in namings.items():
        rows.origins[key] = repeated(naming(files) + (naming(test_files) if test_files else []), rows.file_rows)
    if len(files) > 1:
        rows.file_key = "source_file" if "file" in rows.columns else "file"
    parts = [part for file in (*files, *test_files) for part in _paths.parquet_parts(file) or [file]]
    return assemble(rows, options, files_checksum(parts, options.sheet or ""))
