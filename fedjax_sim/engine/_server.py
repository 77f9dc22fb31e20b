"""The server's half of a round: attack, aggregate, step.

Aggregators are called eagerly. A round's few array operations gain nothing from compilation, and this way one
written with NumPy, a Python `if` or a `print` needs no special treatment.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fedjax_sim.algorithms import Algorithm, Attack, _aggregation, _optimizers, mean
from fedjax_sim.algorithms._displacement import displacement
from fedjax_sim.algorithms._local_rule import Tree, Variables
from fedjax_sim.engine import _faults, _variables
from fedjax_sim.engine._batches import Batching
from fedjax_sim.engine._cohort import Trained
from fedjax_sim.engine._compiling import jit
from fedjax_sim.engine._federation import Federation
from fedjax_sim.engine._program import Program, all_finite
from fedjax_sim.engine._selection import random_key
from fedjax_sim.engine._state import State


def needs_stack(algorithm: Algorithm, attack: Attack) -> bool:
    """Whether the server looks at single updates; if not, their mean is summed as groups finish."""
    return algorithm.aggregate is not mean or algorithm.preaggregate is not None or attack.send is not None


class Served(NamedTuple):
    """The server's side of the next state."""

    variables: Variables
    optimizer: Tree
    aggregator: Tree
    logs: dict[str, np.ndarray]
    fault: str | None


@dataclass(frozen=True)
class Server:
    algorithm: Algorithm
    attack: Attack
    program: Program
    federation: Federation
    batching: Batching
    seed: int

    def weights(self, cohort: np.ndarray) -> np.ndarray:
        weights = self.federation.weights[cohort]
        return (weights / weights.sum()).astype(np.float32)

    def init(self, variables: Variables) -> tuple[Tree, Tree]:
        """The states of the server's optimiser and of the aggregator."""
        shared = self.shared(variables)
        aggregator = _aggregation.initial_state(self.algorithm.aggregate, shared, len(self.federation.sizes))
        optimizer = self.algorithm.server.init(shared.get("params", {}))
        return _optimizers.with_own_keys(optimizer, lambda: random_key(self.seed, "server")), aggregator

    def serve(self, state: State, cohort: np.ndarray, trained: Trained) -> Served:
        """Aggregate and step, unless an honest client has diverged. An attacker's NaN is the aggregator's problem."""
        attacking, stacked = self.federation.attackers[cohort], needs_stack(self.algorithm, self.attack)
        update, aggregator = trained.updates, state.aggregator
        logs: dict[str, np.ndarray] = {}
        if (failed := ~(trained.finite | attacking)).any():
            update = jax.tree.map(lambda leaf: leaf[failed.argmax()], update) if stacked else update
            fault = _faults.of_training(trained, cohort[failed], trained.losses[failed], update)
            return Served(state.variables, state.server, aggregator, logs, fault)
        if stacked:
            update, aggregator, logs = self.aggregate(
                state.round + 1, state.variables, cohort, update, trained.reports, aggregator
            )
        variables, optimizer, finite = self.step(state.variables, update, state.server, len(cohort))
        served = Served(variables, optimizer, aggregator, logs, None)
        if not finite:
            return served._replace(fault=_faults.of_server(update, variables, attacking.any()))
        if stacked and "batch_stats" in update:
            layers = self.program.objective.network.layers
            return served._replace(fault=_faults.of_variances(variables, layers, attacking.any()))
        return served

    def aggregate(
        self, round: int, variables: Variables, cohort: np.ndarray, updates: Variables, reports: Tree, state: Tree
    ) -> tuple[Variables, Tree, dict[str, np.ndarray]]:
        """Returns the update, the aggregator's next state and its logs."""
        if not updates:  # every layer is private
            return updates, state, {}
        sizes = self.federation.sizes[cohort]
        extras: _aggregation.Extras = {
            "ids": cohort.copy,
            "reports": lambda: jax.device_put(reports),
            "key": lambda: random_key(self.seed, "aggregator", round),
            "sizes": sizes.copy,
            "steps": lambda: self.batching.steps_of(sizes),
            "round": lambda: round,
            "variables": lambda: self.shared(variables),
            "learning_rate": lambda: float(displacement(self.program.bare_optimizer(round), variables["params"])),
        }
        updates, weights = jax.device_put((updates, self.weights(cohort)))
        if self.attack.send and (malicious := self.federation.attackers[cohort]).any():
            sent = self.attack.send(updates, malicious, random_key(self.seed, "attack", round))
            updates = jax.device_put(_aggregation.shaped_like(updates, sent, "the attack"))
        if self.algorithm.preaggregate:
            mixed = _aggregation.call(self.algorithm.preaggregate, extras, updates, weights)
            updates = jax.device_put(_aggregation.shaped_like(updates, mixed, "the preaggregator"))
        return _aggregation.aggregate(self.algorithm.aggregate, updates, weights, state, extras)

    def rehearse(self, cohort: np.ndarray, report_shapes: Tree) -> None:
        """Aggregate made-up updates once, so that a wrong result is named before any training."""
        rng, shapes = np.random.default_rng(0), self.program.objective.network.shapes
        variables = jax.device_put(jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), shapes))
        updates = jax.tree.map(
            lambda leaf: rng.random((len(cohort), *leaf.shape), np.float32) - 0.5, self.shared(variables)
        )
        reports = jax.tree.map(lambda leaf: np.ones((len(cohort), *leaf.shape[1:]), leaf.dtype), report_shapes)
        self.aggregate(1, variables, cohort, updates, reports, self.init(variables)[1])

    def step(self, variables: Variables, update: Variables, state: Tree, cohort: int) -> tuple[Variables, Tree, bool]:
        """Returns the new global model, the optimiser's next state, and whether the model is finite."""
        if not update:
            return variables, state, True
        participation = np.float32(cohort / len(self.federation.sizes))
        shared, state, finite = _compiled_step(self.algorithm.server, self.program.objective.scope)(
            self.shared(variables), update, state, participation
        )
        return _variables.overlay(variables, shared), state, bool(finite)

    def shared(self, variables: Variables) -> Variables:
        return _variables.shared(variables, self.program.private_layers)


@functools.lru_cache(maxsize=16)
def _compiled_step(server: optax.GradientTransformation, scope: object) -> Callable[..., Any]:
    def add(w: jax.Array, change: jax.Array) -> jax.Array:
        return (w + change if jnp.issubdtype(w.dtype, jnp.floating) else jnp.round(w + change)).astype(w.dtype)

    def step(variables: Variables, update: Variables, state: Tree, participation: jax.Array) -> Any:
        if "params" in update:  # batch statistics take the aggregate as it is
            gradient = optax.tree.scale(-1, update["params"])
            change, state = _optimizers.server_update(server, gradient, state, variables["params"], participation)
            update = update | {"params": change}
        variables = jax.tree.map(add, variables, update)
        return variables, state, all_finite(variables)

    return jit(step, quick=True)
