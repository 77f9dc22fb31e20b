"""The running total of the clients' tallies.

Under a defence the server keeps each client's own running sum, divided by its weight. The total is the defence's
result on all K of those, which is their weighted mean if the defence is the mean. A defence on each round's tallies
alone would not do: its errors would add up from round to round, where those of the mean cancel.
"""

from collections.abc import Callable

import jax
import numpy as np

from fedjax_sim.algorithms.local_rule import Tree


def first_parts(total: Tree, clients: int) -> Tree:
    rows = jax.tree.map(lambda leaf: np.broadcast_to(np.float32(0), (clients, *leaf.shape)), total)
    return {"rows": rows, "started": np.array(False)}


def per_weight(tallies: Tree, weights: np.ndarray) -> Tree:
    """Rows that can be compared between clients, where a tally grows with its client's weight."""
    return jax.tree.map(lambda rows: (rows.T / weights).T.astype(np.float32), tallies)


def plain_total(total: Tree, rows: Tree, weights: np.ndarray) -> Tree:
    with np.errstate(over="ignore", invalid="ignore"):  # an attacker may send anything
        return _like(total, jax.tree.map(lambda old, new: old + np.einsum("m,m...->...", weights, new), total, rows))


def defended_total(
    total: Tree, parts: Tree, rows: Tree, clients: np.ndarray, average: Callable[[Tree], Tree]
) -> tuple[Tree, Tree]:
    """The next total and parts. Before the first tally, every client's part is the total as it then is."""

    def added(old: np.ndarray, whole: np.ndarray, new: np.ndarray) -> np.ndarray:
        summed = np.array(old if parts["started"] else np.broadcast_to(whole, old.shape), np.float32, order="C")
        with np.errstate(over="ignore", invalid="ignore"):
            np.add.at(summed, clients, new)
        return summed

    summed = jax.tree.map(added, parts["rows"], total, rows)
    return _like(total, average(summed)), {"rows": summed, "started": np.array(True)}


def _like(total: Tree, found: Tree) -> Tree:
    return jax.tree.map(
        lambda old, new: np.asarray(new if old.dtype.kind == "f" else np.rint(new)).astype(old.dtype), total, found
    )
