"""Scoring each client after it has trained a model alone, without ever holding every client's model."""

from typing import Any

import jax
import numpy as np

from fedjax_sim.algorithms import _leaves, local
from fedjax_sim.algorithms._local_rule import Variables
from fedjax_sim.engine import _moving
from fedjax_sim.engine._budget import require_memory
from fedjax_sim.engine._simulation import Simulation
from fedjax_sim.engine._threads import in_order
from fedjax_sim.partition import Clients


class FineTuning(Simulation):
    """One round of local training, in which each group's models are scored and dropped as they arrive.

    `settings` are those of the run. Making one checks them, memory included, and trains nothing.
    """

    def __init__(self, clients: Clients, model: Any, epochs: int, settings: dict[str, Any]) -> None:
        alone: dict[str, Any] = {"epochs": epochs, "steps": None, "attack": None, "initial_variables": None}
        super().__init__(clients, model, local(), **settings | alone)

    def scores(self, variables: Variables) -> np.ndarray:
        """(K,) each client's main score, once it has trained `variables`. All are NaN if any client diverges."""
        count = len(self._federation.sizes)
        scores, everyone = np.full(count, np.nan), np.arange(count)
        state = self._state_from(variables)._replace(round=self._round - 1)
        fresh = jax.tree.map(_leaves.to_host, self._trainer.fresh_memory(variables))
        with self._mode():
            for members, sent in self._trainer.by_group(state, fresh, everyone, self._server.weights(everyone)):
                if not np.all(sent.finite[: len(members)]):
                    return np.full(count, np.nan)
                scores[members] = self._score_group(members, sent.memory.private)
        return scores

    def _score_group(self, members: np.ndarray, models: Variables) -> list[float]:
        def score(lane: int) -> float:
            model = jax.tree.map(lambda leaf: _leaves.row(leaf, lane), models)
            return self._evaluator.of_client(model, int(members[lane]))

        return list(in_order(score, range(len(members)), self._threads, len(members)))

    def _check_optimizers(self) -> None:
        # Round 1's rate, unless a warm-up starts from 0. No later round follows to finish what this one starts.
        self._round = _moving.check_client(self._trainer.program, self._fewest_steps, carried=False)

    def _require_memory(self, rounds: int) -> None:
        groups = self._trainer.grouping.groups(self._federation.sizes)[: 2 * self._threads]
        require_memory(self._trainer, np.concatenate([group.members for group in groups]), rounds=0)
