"""Reading a run folder, finished or not, without JAX."""

import functools
import io
import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedjax_sim import _files, _yaml
from fedjax_sim._errors import InputError

FORMAT = 2
CHECKPOINT_INDEX = "index.json"
ENDED = ("done", "diverged")

_MAY_BE_EDITED = ("rounds", "engine", "plugin_folder", "written_in")


class DamageError(InputError):
    """A file of ours is lost, or is not as it was written."""

    def __init__(self, path: Path, sign: object) -> None:
        super().__init__(f"{path} is missing or damaged ({sign}); repeat the command that wrote it, which mends it")


@dataclass(frozen=True, eq=False)
class RunRecord:
    """A run folder's text files. `history` and `clients` are empty until the run has written them."""

    path: Path
    config: dict[str, Any]
    summary: dict[str, Any]
    history: pd.DataFrame

    @functools.cached_property
    def clients(self) -> pd.DataFrame:
        return _table(self.path / "clients.csv", text=("name",))

    @functools.cached_property
    def jobs(self) -> pd.DataFrame:
        """Empty for a plain run, which logs none."""
        require_whole(self.path, self.summary, ("jobs.csv",))
        return _log(self.path / "jobs.csv")


def has_started(path: Path) -> bool:
    return any(Path(path, name).exists() for name in ("summary.json", "history.csv", "checkpoints"))


def checkpoint_folders(path: Path) -> list[Path]:
    """A run's whole checkpoints, oldest first. One that is still being written has a longer name."""
    whole = (folder for folder in (path / "checkpoints").glob("*") if folder.name.isdecimal())
    return sorted(whole, key=lambda folder: int(folder.name))


def checkpoint_notes(path: Path) -> dict[str, Any]:
    """What the latest checkpoint says of its run, read without its arrays. Empty if there is none to read."""
    try:
        return read_versioned(checkpoint_folders(path)[-1] / CHECKPOINT_INDEX).get("notes", {})
    except (IndexError, InputError):
        return {}


def read_run(path: Path) -> RunRecord:
    path = Path(path)
    if not has_started(path):
        raise InputError(f"{path} is not a run folder: it has no summary.json")
    summary = read_versioned(path / "summary.json")
    require_whole(path, summary, ("history.csv", "clients.csv"))
    history = _log(path / "history.csv")
    if stated := summary.get("higher_is_better"):
        history.attrs["higher_is_better"] = stated
    return RunRecord(path, read_config(path, summary), summary, history)


def read_config(path: Path, summary: dict[str, Any]) -> dict[str, Any]:
    """A run's config.yaml, if it is the one that its summary was written with."""
    try:
        config = _yaml.read(path / "config.yaml")
    except InputError as error:
        raise DamageError(path / "config.yaml", error) from None
    if summary.get("settings_checksum") not in (None, config_checksum(config)):
        raise DamageError(path / "config.yaml", "it has been edited since its run started")
    return config


def config_checksum(config: dict[str, Any]) -> str:
    """Of a run's config.yaml, but for the keys that a user may edit there before resuming."""
    fixed = {key: value for key, value in config.items() if key not in _MAY_BE_EDITED}
    data = config.get("data")
    fixed["data"] = {key: value for key, value in data.items() if key != "root"} if isinstance(data, dict) else {}
    return _files.checksum(fixed)


def require_whole(path: Path, summary: dict[str, Any], names: Iterable[str] | None = None) -> None:
    """Refuse the files of a run that has ended unless they are as it wrote them. By default, all of them."""
    if summary.get("status") not in ENDED:
        return
    if summary["format"] == 1:
        _require_whole_in_format_1(path, summary)
    for name, written in summary.get("files", {}).items():
        if names is None or name in names:
            if not (path / name).is_file():
                raise DamageError(path / name, "there is no such file")
            if _files.file_checksum(path / name) != written:
                raise DamageError(path / name, "it is not as its run wrote it")


def read_versioned(path: Path) -> dict[str, Any]:
    """A JSON file of ours, refused if a later release wrote it."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamageError(path, error) from None
    if newer:
        raise InputError(f"{path} has format {content['format']}, and this release reads up to {FORMAT}: upgrade")
    return content


def _require_whole_in_format_1(path: Path, summary: dict[str, Any]) -> None:
    """It kept no checksums of its files, but the length of each table follows from another file."""
    lengths = {}
    if summary.get("final"):
        lengths["history.csv"] = summary["final"]["round"] + 1
    if (path / "partition.npz").is_file():
        try:
            with np.load(path / "partition.npz") as arrays:
                lengths["clients.csv"] = len(arrays["names"])
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise DamageError(path / "partition.npz", error) from None
    for name, rows in lengths.items():
        if len(_table(path / name)) != rows or not (path / name).read_bytes().endswith(b"\n"):
            raise DamageError(path / name, f"it should have {rows} whole rows")


def _log(path: Path) -> pd.DataFrame:
    """The whole rows of a table that its run may be adding to, or may have been when it was killed."""
    content = path.read_bytes() if path.is_file() else b""
    try:
        return _files.read_csv(io.BytesIO(content[: content.rfind(b"\n") + 1])) if content else pd.DataFrame()
    except ValueError as error:
        raise DamageError(path, error) from None


def _table(path: Path, text: tuple[str, ...] = ()) -> pd.DataFrame:
    try:
        return _files.read_csv(path, text) if path.is_file() else pd.DataFrame()
    except ValueError as error:
        raise DamageError(path, error) from None
