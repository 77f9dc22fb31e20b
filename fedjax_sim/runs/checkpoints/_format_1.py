"""Reading a checkpoint in format 1, with the methods of `Stored`.

Orbax holds the leaves under plain numbers, and a JSON list beside them gives each one's path and type. Each leaf of the
memories is a stack, with a row for each client in `remembering`. There is one state, and the notes hold the log.
"""

import logging
import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fedjax_sim.algorithms import tree_leaves
from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.runs.checkpoints._arrays import Names, as_kind
from fedjax_sim.runs.checkpoints._stored import Leaves
from fedjax_sim.runs.logs import Entry

_LOCK = threading.Lock()  # Orbax keeps global state, and a cluster's worker may run several runs at once
_OTHER_FIELDS = ("round", "server", "aggregator", "total", "last_loss", "selected")


class StoredInFormat1:
    def __init__(self, folder: Path, index: dict[str, Any]) -> None:
        self.folder, self.notes, self.rounds = folder, index["notes"], [int(folder.name)]
        self._described = {tuple(leaf["path"]): (str(i), leaf) for i, leaf in enumerate(index["leaves"])}
        self.memory_paths: list[Names] = [path[1:] for path in self._described if path[0] == "memories"]

    def has_field(self, name: str) -> bool:
        return name in ("variables", *_OTHER_FIELDS)

    def model(self, state: int) -> Leaves:
        return self._read([path for path in self._described if path[0] == "variables"])

    def other_fields(self, state: int) -> Leaves:
        return self._read([path for path in self._described if path[0] in _OTHER_FIELDS])

    def memories(self, states: Sequence[int], structure: Any, only: Collection[int] | None) -> list[dict[int, Tree]]:
        ids = self._read([("remembering",)])["remembering",].tolist()
        rows = {client: row for row, client in enumerate(ids) if only is None or client in only}
        leaves: dict[int, list[Any]] = {client: [] for client in rows}
        for path in self.memory_paths if rows else ():  # a stack at a time
            (stack,) = self._read([("memories", *path)]).values()
            for client, row in rows.items():
                leaves[client].append(tree_leaves.row(stack, row))
        return [{client: jax.tree.unflatten(structure, own) for client, own in leaves.items()}]

    def log(self) -> list[Entry]:
        by_client = {
            table["round"]: {name: np.array(values) for name, values in table.items() if name != "round"}
            for table in self.notes["client_logs"]
        }
        return [Entry(row, by_client.get(row["round"])) for row in self.notes["rows"]]

    def _read(self, paths: list[Names]) -> Leaves:
        described = {path: self._described[path] for path in paths}
        arrays = _restore(self.folder / "arrays", [key for key, leaf in described.values() if all(leaf["shape"])])
        leaves = {}
        for path, (key, leaf) in described.items():
            array = np.asarray(arrays[key]) if all(leaf["shape"]) else np.empty(leaf["shape"], leaf["dtype"])
            leaves[path] = array.item() if leaf["type"] == "python" else as_kind(leaf["type"], array)
        return leaves


def _restore(folder: Path, keys: list[str]) -> dict[str, Any]:
    # Orbax gives the root logger a handler if it has none, which would change the user's logging.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        with _LOCK:
            import orbax.checkpoint as ocp

            handler = ocp.PyTreeCheckpointHandler(use_ocdbt=False)
            as_numpy = dict.fromkeys(keys, ocp.RestoreArgs(restore_type=np.ndarray))
            wanted = ocp.args.PyTreeRestore(dict.fromkeys(keys, 0), restore_args=as_numpy, partial_restore=True)
            with ocp.Checkpointer(handler) as checkpointer:
                return checkpointer.restore(folder.absolute(), wanted) if keys else {}
    finally:
        logging.root.removeHandler(placeholder)
