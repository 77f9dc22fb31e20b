"""What each round logged, as a line of JSON. The CSV files can always be written again from these.

A checkpoint vouches for the journal's first so many bytes. Whatever follows them is from a save that was cut off.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from fedjax_sim import _files
from fedjax_sim.runs.logs import Entry


class Journal:
    def __init__(self, path: Path) -> None:
        self._path, self._digest, self._length, self._rounds = path, hashlib.sha256(), 0, 0

    def append(self, log: list[Entry], rounds: int) -> dict[str, Any]:
        """Add what is new of the first `rounds` entries, and return the description that `read` needs."""
        if not self._path.is_file() or self._path.stat().st_size < self._length:
            self._digest, self._length, self._rounds = hashlib.sha256(), 0, 0
        digest = self._digest.copy()
        with _files.appending(self._path, self._length) as stream:
            for entry in log[self._rounds : rounds]:
                line = json.dumps(entry, separators=(",", ":"), default=lambda array: array.tolist()).encode() + b"\n"
                digest.update(line)
                stream.write(line)
            length = stream.tell()
        self._digest, self._length, self._rounds = digest, length, rounds
        return {"bytes": length, "checksum": digest.hexdigest()}

    def read(self, description: dict[str, Any]) -> list[Entry]:
        """The entries, after which `append` goes on. A round's later line replaces its earlier one."""
        digest, left, log = hashlib.sha256(), description["bytes"], list[Entry]()
        with self._path.open("rb") as stream:
            while left and (line := stream.readline(left)):
                digest.update(line)
                left -= len(line)
                row, *tables = json.loads(line)
                arrays = (table and {name: np.array(values) for name, values in table.items()} for table in tables)
                log[row["round"] :] = [Entry(row, *arrays)]
        if digest.hexdigest() != description["checksum"]:
            raise ValueError(f"{self._path.name} is not as it was written")
        # The last round is written again, since it loses its scores if the run is extended.
        self._digest, self._length, self._rounds = digest, description["bytes"], max(len(log) - 1, 0)
        return log
