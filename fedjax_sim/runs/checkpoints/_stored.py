"""The files of one checkpoint, read as far as they are asked for. State 0 is the latest, and state 1 the best."""

import hashlib
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import jax

from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.runs.checkpoints import _memories, _nests
from fedjax_sim.runs.checkpoints._arrays import ArrayFiles, Names
from fedjax_sim.runs.checkpoints._journal import Journal
from fedjax_sim.runs.logs import Entry

Leaves = dict[Names, Any]

ARRAYS, JOURNAL = "arrays", "journal.jsonl"


def checksum_of(index: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(index, sort_keys=True).encode()).hexdigest()


class Stored:
    """After a whole read, `arrays`, `journal` and `packs` let the next save leave out what is there already."""

    def __init__(self, folder: Path, index: dict[str, Any]) -> None:
        if index.pop("checksum") != checksum_of(index):
            raise ValueError("its index is not as it was written")
        self.folder, self.index = folder, index
        self.notes: dict[str, Any] = index["notes"]
        self.rounds: list[int] = [state["round"] for state in index["states"]]
        self.memory_paths: list[Names] = [*map(tuple, index["memories"]["paths"])]
        self.arrays, self.journal = ArrayFiles(folder.parent / ARRAYS), Journal(folder.parent / JOURNAL)
        self.packs: list[_memories.Pack] = []

    def has_field(self, name: str) -> bool:
        """A run that began before defences covered tallies has none of them, and starts them from its total."""
        return name != "tallies" or any(path[0] == name for path in self.index["states"][0]["other_fields"]["paths"])

    def model(self, state: int) -> Leaves:
        return self._leaves(self.index["states"][state]["model"])

    def other_fields(self, state: int) -> Leaves:
        return self._leaves(self.index["states"][state]["other_fields"])

    def protocol(self, state: int, fields: dict[str, Any]) -> Any:
        part = self.index["states"][state]["protocol"]
        return _nests.decode(part["structure"], self.arrays.read(part["file"], part["forms"]), fields)

    def memories(self, states: Sequence[int], structure: Any, only: Collection[int] | None) -> list[dict[int, Tree]]:
        """For each state, by client. A memory that two states share is one object."""
        results: list[dict[int, Tree]] = [{} for _ in states]
        each, self.packs = len(self.memory_paths), []
        for pack, leaves, found in _memories.read(self.arrays, self.index["memories"], states, only):
            used = {place for within in found for place in within.values()}
            trees = {place: jax.tree.unflatten(structure, leaves[place * each : (place + 1) * each]) for place in used}
            for memories, within in zip(results, found, strict=True):
                memories.update((client, trees[place]) for client, place in within.items())
            self.packs.append(pack)
        return [{client: memories[client] for client in sorted(memories)} for memories in results]

    def log(self) -> list[Entry]:
        return self.journal.read(self.index["journal"])

    def _leaves(self, part: dict[str, Any]) -> Leaves:
        return dict(zip(map(tuple, part["paths"]), self.arrays.read(part["file"], part["forms"]), strict=True))
