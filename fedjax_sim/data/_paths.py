"""The files that a table's `path` stands for, and their names as clients."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from fedjax_sim._errors import InputError, unknown

_TABLE = re.compile(r"\.(?:(?:csv|tsv|arff|jsonl|libsvm|svm)(?:\.gz|\.bz2|\.xz)?|parquet|pq|xlsx|xlsm)$", re.IGNORECASE)


def expand(path: Path, option: str) -> list[Path]:
    """A file, the tables in a folder, or a glob's matches, with trace2 before trace10."""
    path = path.expanduser()
    # Unlike Path.is_file, os.path.isfile takes an overlong name for a missing one.
    if os.path.isfile(path) or parquet_parts(path):  # noqa: PTH113
        return [path]
    # Only the part that does not exist is a pattern: a real folder may have brackets in its name.
    base = next(folder for folder in (path, *path.parents) if os.path.isdir(folder))  # noqa: PTH112
    pattern = str(path.relative_to(base))
    if base == path:
        found = [file for file in base.iterdir() if _TABLE.search(file.name)]
    elif not re.search(r"[*?[]", pattern):
        nearby = unknown("name", Path(pattern).parts[0], sorted(file.name for file in base.iterdir()))
        raise InputError(f"{option}: {path} does not exist ({nearby})")
    else:
        try:
            found = list(base.glob(pattern))
        except ValueError as error:
            raise InputError(f"{option}: {error}") from None
    files = [file for file in found if file.is_file() and not is_hidden(file.relative_to(base))]
    if not files:
        raise InputError(f"{option}: no table was found at {path}")
    return sorted(files, key=natural_order)


def parquet_parts(path: Path) -> list[Path]:
    """The files of a folder that is one Parquet table: it has that suffix, or subfolders named like `site=north`."""
    if not os.path.isdir(path):  # noqa: PTH112
        return []
    if path.suffix.lower() not in (".parquet", ".pq") and not any(inner.is_dir() for inner in path.glob("*=*")):
        return []
    files = (file for file in path.rglob("*") if file.suffix.lower() in (".parquet", ".pq", "") and file.is_file())
    # Writers mark their own bookkeeping with an underscore, as in _SUCCESS.
    parts = (file for file in files if not any(part[0] in "_." for part in file.relative_to(path).parts))
    return sorted(parts, key=natural_order)


def is_hidden(path: Path) -> bool:
    """What systems leave beside people's files: .DS_Store, ._photo.jpg, __MACOSX, Excel's ~$lock files."""
    return any(part.startswith((".", "~$", "__MACOSX")) and part != ".." for part in path.parts)


def natural_order(path: Path) -> tuple[list[str | int], Path]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", path.as_posix()))], path


def file_names(files: Sequence[Path]) -> list[str]:
    """Each file's stem or, where stems repeat, as much of its path as tells it apart."""
    relative = _below_common_folder(files)
    stems = [path.parent / (_TABLE.sub("", path.name) if _TABLE.search(path.name) else path.stem) for path in relative]
    choices = ([path.name for path in stems], [path.as_posix() for path in stems], [p.as_posix() for p in relative])
    return next(names for names in choices if len(set(names)) == len(files))


def folder_names(files: Sequence[Path]) -> list[str]:
    """The name of each file's folder or, where names repeat, as much of its path as tells it apart."""
    folders = [file.absolute().parent for file in files]
    if len({folder.name for folder in folders}) == len(set(folders)):
        return [folder.name for folder in folders]
    return [path.parent.as_posix() for path in _below_common_folder(files)]


def _below_common_folder(files: Sequence[Path]) -> list[Path]:
    absolute = [Path(os.path.normpath(file.absolute())) for file in files]
    common = os.path.commonpath([file.parent for file in absolute])
    return [file.relative_to(common) for file in absolute]
