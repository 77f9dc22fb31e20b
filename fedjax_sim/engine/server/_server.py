"""The server's work on a stack of updates: attack, aggregate, step.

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

from fedjax_sim.algorithms import Algorithm, Attack, aggregation, optimizers
from fedjax_sim.algorithms.displacement import displacement
from fedjax_sim.algorithms.local_rule import Tree, Variables
from fedjax_sim.algorithms.numbers import Form, take_numbers
from fedjax_sim.engine._federation import Federation
from fedjax_sim.engine.compiling import jit
from fedjax_sim.engine.executor._program import Program, all_finite
from fedjax_sim.engine.server._selection import random_key


def needs_stack(algorithm: Algorithm, attack: Attack) -> bool:
    """Whether the server looks at single updates; if not, their mean is summed as groups finish."""
    return algorithm.replaces("aggregator") or algorithm.replaces("preaggregator") or attack.send is not None


class Uploads(NamedTuple):
    """What arrived, with a row for each job. `nonce` sets the random keys of this aggregation apart."""

    clients: np.ndarray
    steps: np.ndarray
    updates: Variables
    reports: Tree
    nonce: tuple[int, ...]


@dataclass(frozen=True)
class Server:
    algorithm: Algorithm
    attack: Attack
    program: Program
    federation: Federation
    seed: int

    def weights(self, clients: np.ndarray) -> np.ndarray:
        weights = self.federation.weights[clients]
        return (weights / weights.sum()).astype(np.float32)

    def initial_optimizer(self, model: Variables) -> Tree:
        state = self.algorithm.server.init(model.get("params", {}))
        return optimizers.with_own_keys(state, lambda: random_key(self.seed, "server"))

    def initial_aggregator(self, model: Variables) -> Tree:
        return aggregation.initial_state(self.algorithm.aggregator, model, len(self.federation.sizes))

    def attacked(self, uploads: Uploads) -> Variables:
        """The updates, once any attackers among their clients have replaced theirs."""
        if not (
            self.attack.send and uploads.updates and (malicious := self.federation.attackers[uploads.clients]).any()
        ):
            return uploads.updates
        key = random_key(self.seed, "attack", *uploads.nonce)
        sent = self.attack.send(jax.device_put(uploads.updates), malicious, key)
        return aggregation.shaped_like(uploads.updates, sent, "the attack")

    def aggregate(self, model: Variables, uploads: Uploads, state: Tree) -> tuple[Variables, Tree, dict[str, Any]]:
        """Returns the update, the aggregator's next state and its logs."""
        if not uploads.updates:  # every layer is private
            return {}, state, {}
        round, params = uploads.nonce[0], self.program.objective.network.shapes["params"]
        extras: aggregation.Extras = {
            "ids": uploads.clients.copy,
            "reports": lambda: jax.device_put(uploads.reports),
            "key": lambda: random_key(self.seed, "aggregator", *uploads.nonce),
            "sizes": lambda: self.federation.sizes[uploads.clients],
            "steps": uploads.steps.copy,
            "round": lambda: round,
            "variables": lambda: jax.device_put(model),
            "learning_rate": lambda: float(displacement(self.program.bare_optimizer(round), params)),
        }
        updates, weights = jax.device_put((uploads.updates, self.weights(uploads.clients)))
        if self.algorithm.preaggregator:
            mixed = aggregation.call(self.algorithm.preaggregator, extras, updates, weights)
            updates = jax.device_put(aggregation.shaped_like(updates, mixed, "the preaggregator"))
        return aggregation.aggregate(self.algorithm.aggregator, updates, weights, state, extras)

    def step(self, model: Variables, update: Variables, state: Tree, updates: int) -> tuple[Variables, Tree, bool]:
        """Returns the new model, the optimiser's next state, and whether the model is finite."""
        participation = np.float32(updates / len(self.federation.sizes))
        form, numbers = take_numbers(self.algorithm.server)
        step = _compiled_step(form, self.program.objective.scope)
        model, state, finite = step(numbers, model, update, state, participation)
        return model, state, bool(finite)


@functools.lru_cache(maxsize=16)
def _compiled_step(server: Form, scope: object) -> Callable[..., Any]:
    def add(w: jax.Array, change: jax.Array) -> jax.Array:
        return (w + change if jnp.issubdtype(w.dtype, jnp.floating) else jnp.round(w + change)).astype(w.dtype)

    def step(numbers: list[Any], model: Variables, update: Variables, state: Tree, participation: jax.Array) -> Any:
        if "params" in update:  # batch statistics take the aggregate as it is
            optimizer, gradient = server.filled(numbers), optax.tree.scale(-1, update["params"])
            change, state = optimizers.server_update(optimizer, gradient, state, model["params"], participation)
            update = update | {"params": change}
        model = jax.tree.map(add, model, update)
        return model, state, all_finite(model)

    return jit(step, quick=True)
