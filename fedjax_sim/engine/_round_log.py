"""What a round logs: the parts' own numbers, and the diagnostics of its updates."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from fedjax_sim.algorithms.local_rule import Tree


class RoundLog:
    """A round may aggregate many times, so what is logged per client is kept for each set of jobs."""

    def __init__(self) -> None:
        self._numbers: dict[str, np.ndarray] = {}
        self._by_client: list[tuple[np.ndarray, dict[str, np.ndarray]]] = []
        self._moved: Tree = None

    def begin(self, clients: np.ndarray) -> None:
        """Arrays that are added from now on have a value for each of these clients."""
        self._by_client.append((clients, {}))

    def add(self, logs: Mapping[str, np.ndarray]) -> None:
        for name, value in logs.items():
            (self._by_client[-1][1] if value.ndim else self._numbers)[name] = value

    def add_movement(self, squared_moves: np.ndarray, moved: Tree) -> None:
        """Of the latest clients: each one's squared movement, and the weighted sum of the movements."""
        self.add({"client_update_norm": np.sqrt(squared_moves)})
        self._moved = moved if self._moved is None else jax.tree.map(np.add, self._moved, moved)

    def entries(self, weights: np.ndarray) -> dict[str, Any]:
        """`weights` are those of all K clients. Arrays come in the order of the clients' ids."""
        names = dict.fromkeys(name for _, logs in self._by_client for name in logs)
        if not names:
            return dict(self._numbers)
        cohort = np.concatenate([clients for clients, _ in self._by_client])
        columns = {
            name: np.concatenate([logs.get(name, np.full(len(clients), np.nan)) for clients, logs in self._by_client])
            for name in names
        }
        diagnostics = {} if self._moved is None else self._diagnostics(columns["client_update_norm"], weights[cohort])
        order = np.argsort(cohort, kind="stable")
        return self._numbers | diagnostics | {name: values[order] for name, values in columns.items()}

    def _diagnostics(self, norms: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        with np.errstate(all="ignore"):  # an attacker's own training may diverge, and nobody may have moved
            mean_square = np.average(np.square(norms, dtype=np.float64), weights=weights)
            of_sum = sum(np.square(leaf, dtype=np.float64).sum() for leaf in jax.tree.leaves(self._moved))
            square_of_mean = of_sum / weights.sum() ** 2
            return {
                "update_norm": np.asarray(np.average(norms, weights=weights)),
                "mean_update_norm": np.sqrt(square_of_mean),
                "dissimilarity": np.sqrt(mean_square / square_of_mean),
                "client_drift": np.sqrt(np.maximum(mean_square - square_of_mean, 0)),
            }
