"""Orbax checkpoints: `checkpoints/<round>/`, renamed into place once whole.

Orbax holds the leaves under plain numbers, and a JSON list beside them gives each one's path and type. That way a
checkpoint opens without the code that made it, and any key, empty array or Python number comes back as it was.
The same list holds a checksum of everything.
"""

import contextlib
import hashlib
import json
import logging
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict

from fedjax_sim import _files
from fedjax_sim._errors import InputError, WriteError
from fedjax_sim.algorithms import _leaves
from fedjax_sim.algorithms._local_rule import Tree, Variables
from fedjax_sim.engine import State
from fedjax_sim.runs._records import FORMAT, checkpoint_folders

_LOCK = threading.Lock()  # Orbax keeps global state, and a cluster's worker may run several runs at once


class Checkpoint(NamedTuple):
    """A run's latest state and, under early stopping, its best one. `kept` is the one that is the run's result."""

    leaves: dict[tuple[str, ...], Any]
    notes: dict[str, Any]

    @property
    def best(self) -> "Checkpoint | None":
        if not (leaves := {path[1:]: leaf for path, leaf in self.leaves.items() if path[0] == "best"}):
            return self if self.notes.get("best_round") is not None else None
        return Checkpoint(leaves, self.notes)

    @property
    def kept(self) -> "Checkpoint":
        latest = self.leaves["round",]
        return self.best or self if self.notes.get("kept_round", latest) != latest else self

    @property
    def private(self) -> set[tuple[str, ...]]:
        """The paths of the variables that stay on the clients. The server's own copies are never trained."""
        return {path[2:] for path in self.leaves if path[:2] == ("memories", "private")}

    @property
    def variables(self) -> Variables:
        """The global model, without its private layers."""
        leaves, private = {path[1:]: leaf for path, leaf in self.leaves.items() if path[0] == "variables"}, self.private
        return unflatten_dict({path: leaf for path, leaf in leaves.items() if path not in private})

    def with_private_layers_of(self, client: int) -> Variables:
        """A client that has never trained still has the initial layers, as the server does."""
        ids = self.leaves["remembering",].tolist()
        leaves = {path[1:]: leaf for path, leaf in self.leaves.items() if path[0] == "variables"}
        for path in self.private if client in ids else ():
            leaves[path] = self.leaves["memories", "private", *path][ids.index(client)]
        return unflatten_dict(leaves)

    def state(self, initial: State, memory: Tree) -> State:
        """The saved state, given the structures of an initial one and of one client's memory."""
        ids = self.leaves["remembering",].tolist()
        paths, structure = jax.tree.flatten_with_path(initial._asdict() | {"memories": memory if ids else {}})
        try:
            fields = jax.tree.unflatten(structure, [self.leaves[_names(path)] for path, _ in paths])
        except KeyError as error:
            raise InputError(f"the checkpoint has no {'/'.join(error.args[0])}, which this run needs") from None
        stacks, one = jax.tree.flatten(fields["memories"])
        memories = {k: jax.tree.unflatten(one, [_leaves.row(stack, i) for stack in stacks]) for i, k in enumerate(ids)}
        return State(**fields | {"memories": memories})


def save(run: Path, state: State, best: State | None, notes: dict[str, Any]) -> None:
    """Write a checkpoint, and only then remove the one before."""
    tree = _stacked(state) | ({"best": _stacked(best)} if best and best.round != state.round else {})
    notes = notes | {"best_round": best and best.round}
    described = [(_names(path), *_encode(leaf)) for path, leaf in jax.tree.leaves_with_path(tree)]
    leaves = [{"path": path, "type": kind, "shape": a.shape, "dtype": a.dtype.name} for path, kind, a in described]
    arrays = {str(i): array for i, (_, _, array) in enumerate(described) if array.size}
    index = {"format": FORMAT, "leaves": leaves, "notes": notes}

    target = run.absolute() / "checkpoints" / str(state.round)
    try:
        if not target.exists():
            with _orbax() as (ocp, checkpointer):
                record = ocp.args.JsonSave(index | {"checksum": _checksum(index, arrays)})
                checkpointer.save(target, ocp.args.Composite(arrays=ocp.args.PyTreeSave(arrays), index=record))
            _files.sync_tree(target)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        raise WriteError(target, error) from error
    finally:
        newest = checkpoint_folders(run)[-1:]
        for other in target.parent.glob("*"):
            if [other.name] != [folder.name for folder in newest]:
                shutil.rmtree(other, ignore_errors=True)


def restore(run: Path) -> Checkpoint | None:
    """The latest checkpoint of a run, if it has any."""
    if not (folders := checkpoint_folders(run)):
        return None

    def damaged(sign: str) -> InputError:
        return InputError(f"the checkpoint {folders[-1]} is damaged ({sign}); delete it to train the run again")

    with _orbax() as (_, checkpointer):
        try:
            saved = checkpointer.restore(folders[-1].absolute())
            index, arrays = saved["index"], saved["arrays"]
            whole = index["format"] == 1 or index.pop("checksum") == _checksum(index, arrays)
        except Exception as error:  # each of its layers has errors of its own
            raise damaged(type(error).__name__) from error
    if not whole:
        raise damaged("it is not as it was written")
    leaves = {
        tuple(leaf["path"]): _decode(
            leaf["type"], arrays[str(i)] if str(i) in arrays else np.empty(leaf["shape"], leaf["dtype"])
        )
        for i, leaf in enumerate(index["leaves"])
    }
    return Checkpoint(leaves, index["notes"])


def _stacked(state: State) -> dict[str, Any]:
    ids = sorted(state.memories)
    stacked = jax.tree.map(_leaves.stack, *(state.memories[k] for k in ids)) if ids else {}
    return state._asdict() | {"memories": stacked, "remembering": np.array(ids, int)}


def _checksum(index: dict[str, Any], arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(index, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).view(np.uint8).data)
    return digest.hexdigest()


def _names(path: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(jax.tree_util.keystr((key,), simple=True) for key in path)


def _encode(leaf: Any) -> tuple[str, np.ndarray]:
    if isinstance(leaf, jax.Array):
        return ("key", np.asarray(jax.random.key_data(leaf))) if _leaves.is_key(leaf) else ("jax", np.asarray(leaf))
    return "numpy" if isinstance(leaf, np.ndarray | np.generic) else "python", np.asarray(leaf)


def _decode(kind: str, array: np.ndarray) -> Any:
    if kind == "key":
        return jax.random.wrap_key_data(jnp.asarray(array))
    return jnp.asarray(array) if kind == "jax" else np.array(array) if kind == "numpy" else np.asarray(array).item()


@contextlib.contextmanager
def _orbax() -> Iterator[tuple[Any, Any]]:
    # Orbax gives the root logger a handler if it has none, which would change the user's logging.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        with _LOCK:
            import orbax.checkpoint as ocp

            # Orbax's default store, OCDBT, loses its arrays under a path that has `[x]` in it.
            arrays, index = ocp.PyTreeCheckpointHandler(use_ocdbt=False), ocp.JsonCheckpointHandler()
            with ocp.Checkpointer(ocp.CompositeCheckpointHandler(arrays=arrays, index=index)) as checkpointer:
                yield ocp, checkpointer
    finally:
        logging.root.removeHandler(placeholder)
