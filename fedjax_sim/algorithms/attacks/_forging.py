"""From a function that forges the attackers' rows of a matrix to an attack on all that they send."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_sim._calling import asks
from fedjax_sim.algorithms.aggregators import flatten
from fedjax_sim.algorithms.attacks.interface import Attack
from fedjax_sim.algorithms.local_rule import Tree


class View(NamedTuple):
    """What the attackers know.

    Attributes:
        own: (f, P) what they would have sent.
        honest: (m − f, P) what the others send.
        malicious: (m,) their places in the cohort.
        outcome: the server's result if they send this row, or these rows.
    """

    own: np.ndarray
    honest: np.ndarray
    malicious: np.ndarray
    rng: np.random.Generator
    outcome: Callable[[np.ndarray], np.ndarray]

    def cohort_with(self, forged: np.ndarray) -> np.ndarray:
        rows = np.empty((len(self.malicious), self.own.shape[1]), np.float32)
        rows[self.malicious], rows[~self.malicious] = forged, self.honest
        return rows


def has_two_honest(attackers: int, honest: int) -> bool:
    return honest >= 2


def forging(
    fraction: float, forge: Callable[[View], np.ndarray], can_forge: Callable[[int, int], bool] | None = None
) -> Attack:
    """It forges every array of real numbers. Counts, and single numbers such as a loss, stay honest."""

    @asks("message", "defence")
    def send(
        sent: Tree,
        malicious: np.ndarray,
        key: jax.Array,
        message: str = "update",
        defence: Callable[[Tree], Tree] = _plain_mean,
    ) -> Tree:
        leaves, structure = jax.tree.flatten(sent)
        forged = [at for at, leaf in enumerate(leaves) if message == "update" or _is_real_array(leaf)]
        if not forged or (can_forge and not can_forge(malicious.sum(), (~malicious).sum())):
            return sent
        rows, unflatten = flatten([leaves[at] for at in forged])

        def with_rows(matrix: np.ndarray) -> Tree:
            replaced = dict(zip(forged, unflatten(matrix), strict=True))
            return jax.tree.unflatten(structure, [replaced.get(at, leaf) for at, leaf in enumerate(leaves)])

        def outcome(trial: np.ndarray) -> np.ndarray:
            result = jax.tree.leaves(defence(with_rows(view.cohort_with(trial))))
            return np.concatenate([np.ravel(result[at]) for at in forged])

        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        view = View(rows[malicious], rows[~malicious], malicious, rng, outcome)
        with np.errstate(over="ignore", invalid="ignore"):  # an attacker may send anything
            rows[malicious] = forge(view)
        return with_rows(rows)

    return Attack(fraction, send, can_forge=can_forge)


def _plain_mean(updates: Tree) -> Tree:
    return jax.tree.map(lambda rows: rows.mean(axis=0), updates)


def _is_real_array(stacked: jax.Array) -> bool:
    return stacked.ndim > 1 and jnp.issubdtype(stacked.dtype, jnp.floating)
