"""Writing a checkpoint: first what is new, then its index, and only then removing the one before."""

import contextlib
import json
import shutil
from pathlib import Path
from typing import Any

import jax

from fedjax_sim import _files
from fedjax_sim._errors import WriteError
from fedjax_sim.engine import State
from fedjax_sim.runs.checkpoints import _memories, _nests
from fedjax_sim.runs.checkpoints._arrays import ArrayFiles, form_of, names_of
from fedjax_sim.runs.checkpoints._journal import Journal
from fedjax_sim.runs.checkpoints._reading import Checkpoint, ordinary_fields
from fedjax_sim.runs.checkpoints._stored import ARRAYS, JOURNAL, Stored, checksum_of
from fedjax_sim.runs.logs import Entry
from fedjax_sim.runs.records import CHECKPOINT_INDEX, FORMAT


class Saver:
    """Saves one run again and again. `resumed` is its checkpoint, after its states and its log have been read."""

    def __init__(self, run: Path, resumed: Checkpoint | None = None) -> None:
        self._folder = run / "checkpoints"
        self._arrays, self._journal = ArrayFiles(self._folder / ARRAYS), Journal(self._folder / JOURNAL)
        self._packs: list[_memories.Pack] = []
        self._index: dict[str, Any] | None = None
        if resumed and isinstance(stored := resumed.stored, Stored):
            self._arrays, self._journal = stored.arrays, stored.journal
            self._packs, self._index = stored.packs, stored.index

    def save(self, state: State, best: State | None, log: list[Entry], notes: dict[str, Any]) -> None:
        target = self._folder / str(state.round)
        states = [state, best] if best and best.round != state.round else [state]
        notes = notes | {"round": state.round, "best_round": best and best.round}
        try:
            if not target.exists():
                self._arrays.folder.mkdir(parents=True, exist_ok=True)
                index, packs = self._write(states, log, notes)
                self._commit(index, target)
                self._packs = packs
        except OSError as error:
            raise WriteError(target, error.__cause__ or error) from error
        finally:
            with contextlib.suppress(OSError):  # the next save tries again
                self._remove_the_unused()

    def _write(
        self, states: list[State], log: list[Entry], notes: dict[str, Any]
    ) -> tuple[dict[str, Any], list[_memories.Pack]]:
        described = [self._write_state(state) for state in states]
        memories, packs = _memories.write(self._arrays, self._packs, [state.memories for state in states])
        journal = self._journal.append(log, states[0].round + 1)
        return {"format": FORMAT, "notes": notes, "states": described, "memories": memories, "journal": journal}, packs

    def _write_state(self, state: State) -> dict[str, Any]:
        fields = ordinary_fields(state)
        structure, forms, leaves = _nests.encode(state.protocol, fields)
        model = {"variables": fields.pop("variables")}
        return {
            "round": state.round,
            "model": self._write_tree(model),
            "other_fields": self._write_tree(fields),
            "protocol": {"structure": structure, "forms": forms, "file": self._arrays.write(leaves)},
        }

    def _write_tree(self, tree: dict[str, Any]) -> dict[str, Any]:
        leaves = [(names_of(path), leaf) for path, leaf in jax.tree.leaves_with_path(tree)]
        return {
            "paths": [path for path, _ in leaves],
            "forms": [form_of(leaf, f"the state's {'/'.join(path)}") for path, leaf in leaves],
            "file": self._arrays.write([leaf for _, leaf in leaves]),
        }

    def _commit(self, index: dict[str, Any], target: Path) -> None:
        scratch = target.with_suffix(".tmp")
        scratch.mkdir(exist_ok=True)
        signed = index | {"checksum": checksum_of(json.loads(json.dumps(index)))}
        (scratch / CHECKPOINT_INDEX).write_text(json.dumps(signed), encoding="utf-8")
        _files.sync_tree(scratch)
        self._index = None  # until the disk is sure to hold the new one, nothing may be removed
        scratch.rename(target)
        _files.sync(self._folder)
        _files.sync(self._folder.parent)
        self._index = index

    def _remove_the_unused(self) -> None:
        """Earlier checkpoints, and whatever a save that failed has left."""
        if (index := self._index) is None:
            return
        for other in self._folder.iterdir():
            if other.name not in (str(index["notes"]["round"]), ARRAYS, JOURNAL):
                shutil.rmtree(other, ignore_errors=True)
        memories = index["memories"]
        names = {state[part]["file"] for state in index["states"] for part in ("model", "other_fields", "protocol")}
        self._arrays.keep_only(names | {memories["places"]["file"]} | {name for name, _ in memories["packs"]})
