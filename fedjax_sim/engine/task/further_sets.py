"""Scores on rows beside the test set: the user's named sets, and the goal of an attack."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from fedjax_sim._errors import InputError
from fedjax_sim._scores import nmae
from fedjax_sim.algorithms.local_rule import Variables
from fedjax_sim.data.test_sets import as_test_set
from fedjax_sim.engine._federation import Federation
from fedjax_sim.engine.executor._store import targets
from fedjax_sim.engine.executor.threads import in_order
from fedjax_sim.engine.task.inference import infer
from fedjax_sim.engine.task.objective import Objective
from fedjax_sim.models.eager import cached_eagerly

ATTACK_SUCCESS = "attack_success"

# Other columns of the history and of a sweep's results start with these.
_TAKEN = ("val", "own", "node", "best", "final", "global", "finetuned", "balanced", "train", "raw", "time", "rounds")


@dataclass
class FurtherSets:
    """Attributes: `main` is the run's main score."""

    objective: Objective
    federation: Federation
    named: Mapping[str, Any]
    main: str
    threads: int

    def __post_init__(self) -> None:
        self._sets: dict[str | None, tuple[np.ndarray, np.ndarray]] = {}
        for name, given in self.named.items():
            if not name or name.split("_")[0] in _TAKEN:
                raise InputError(f"the test set {name!r} would give columns named like built-in ones; rename it")
            self._sets[name] = as_test_set(self.federation.clients.data, given, f"the test set {name!r}")
        if goal := self.federation.goal:
            self._sets[None] = goal

    @property
    def higher_is_better(self) -> dict[str, bool]:
        """Of the named sets' columns."""
        directions = {self.main: self.main == "accuracy", "loss": False}
        return {f"{name}_{score}": way for name in self.named for score, way in directions.items()}

    def of_global(self, variables: Variables, threads: int | None = None) -> dict[str, float]:
        scores, data = {}, self.federation.clients.data
        for name, (_, y) in self._sets.items():
            x, rows = self._inputs[name], np.arange(len(y))
            outputs, losses = infer(self.objective, variables, x, targets(data, y), rows, threads or self.threads)
            if name is None:
                scores[ATTACK_SUCCESS] = self._main_score(outputs, y)
            else:
                scores[f"{name}_{self.main}"] = self._main_score(outputs, y)
                scores[f"{name}_loss"] = float(losses.mean(dtype=np.float64))
        return scores

    def of_personal(self, model_of: Callable[[int], Variables]) -> dict[str, float]:
        """The mean over the clients' own models, weighted by their training rows. An attack's is over its victims."""
        if not self._sets:
            return {}
        sizes, common = self.federation.sizes, model_of(-1)
        of_common = self.of_global(common)  # clients that have never trained share one model

        def score(client: int) -> dict[str, float]:
            return of_common if (own := model_of(client)) is common else self.of_global(jax.device_put(own), 1)

        each = list(in_order(score, range(len(sizes)), self.threads, 4 * self.threads))
        honest = ~self.federation.attackers
        weights = {ATTACK_SUCCESS: sizes * honest} if honest.any() else {}
        return {
            name: float(np.average([one[name] for one in each], weights=weights.get(name, sizes))) for name in of_common
        }

    def _main_score(self, outputs: np.ndarray, y: np.ndarray) -> float:
        if not self.objective.regression:
            return float(np.mean(outputs.argmax(axis=1) == y))
        with np.errstate(over="ignore"):
            predicted = self.federation.clients.data.target_scaling.decode(outputs)
        return nmae(predicted, y) if self.main == "nmae" else float(np.abs(predicted - y).mean())

    @cached_eagerly
    def _inputs(self) -> dict[str | None, jax.Array]:
        return {name: jax.device_put(self.federation.as_inputs(x)) for name, (x, _) in self._sets.items()}
