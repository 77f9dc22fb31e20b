"""A federation, a model and an algorithm, ready to be stepped a round at a time."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from pydantic import Field

from fedjax_sim._options import Count, NonNegative, Positive, Whole, checked
from fedjax_sim.algorithms import Algorithm, Attack
from fedjax_sim.algorithms._algorithm import with_parts
from fedjax_sim.algorithms._leaves import to_host
from fedjax_sim.algorithms._local_rule import Variables
from fedjax_sim.algorithms._optimizers import as_transformation
from fedjax_sim.engine import _moving, _setup, _variables
from fedjax_sim.engine._budget import lane_bytes, require_memory
from fedjax_sim.engine._cohort import Trainer
from fedjax_sim.engine._communication import Traffic
from fedjax_sim.engine._compiling import scope_of
from fedjax_sim.engine._evaluation import Evaluator, ModelOf
from fedjax_sim.engine._federation import Federation
from fedjax_sim.engine._groups import Grouping
from fedjax_sim.engine._probe import Probe
from fedjax_sim.engine._program import Memory, Program
from fedjax_sim.engine._selection import Selecting, random_key
from fedjax_sim.engine._server import Server, needs_stack
from fedjax_sim.engine._state import RoundInfo, State
from fedjax_sim.engine._stopwatch import Stopwatch
from fedjax_sim.engine._threads import cores
from fedjax_sim.models._eager import cached_eagerly
from fedjax_sim.partition import Clients

_ADAM = optax.adam(1e-3, eps=1e-7)


class Simulation:
    """The stepping API: `state = simulation.init()`, then `state, info = simulation.round(state)`.

    Making one checks the settings against each other, and trains nothing.

    Args:
        clients: from a partitioner.
        model: any Linen or NNX module that maps a batch to outputs.
        algorithm: from `fedjax_sim.algorithms`; FedAvg by default.
        optimizer: the clients' Optax optimiser, or a function from the round (1, 2, ...) to one.
        epochs: passes over a client's rows in a round; 1 by default.
        steps: a fixed number of local steps, in place of `epochs`.
        batch_size: an epoch's last batch may be shorter.
        loss: `(outputs, labels) -> (batch,)`. Cross-entropy by default; for regression, squared error.
        weight_decay: adds this times the parameters to each gradient, after clipping.
        clip_norm: the largest global norm of a gradient.
        keep_optimizer: each client keeps its optimiser state between rounds.
        class_weights: a factor on each class's training loss, or "balanced" for N / (C n_c).
        attack: from `fedjax_sim.algorithms`.
        initial_variables: the model to start from, such as an earlier result's `variables`.
        metrics: further scores by name, each `(outputs, labels) -> float` on NumPy arrays.
        positive_class: of two classes, the label of the one that AUPRC is of; by default the rarer.
        seed: decides the initial weights, cohorts, batches, dropout and attackers.
        threads: how many groups train at once; one per core by default. It never changes a result.
        width: clients per compiled call, which changes results by rounding only.
        kernel: forces the native kernels, or XLA alone.
        debug: runs eagerly, a client at a time, so that `print` and breakpoints work in a local rule or a loss.
    """

    @checked
    def __init__(
        self,
        clients: Clients,
        model: Any,
        algorithm: Any = None,
        *,
        optimizer: Any = _ADAM,
        epochs: Count | None = None,
        steps: Count | None = None,
        batch_size: Count = 64,
        loss: Callable[..., Any] | None = None,
        weight_decay: NonNegative = 0.0,
        clip_norm: Positive | None = None,
        keep_optimizer: bool = False,
        class_weights: Literal["balanced"] | tuple[NonNegative, ...] | None = None,
        attack: Any = None,
        initial_variables: Any = None,
        metrics: Mapping[str, Callable[..., Any]] | None = None,
        positive_class: Any = None,
        seed: Whole = 0,
        threads: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"] = "auto",
        width: Count | Literal["auto", "all"] = "auto",
        kernel: Literal["auto", "native", "xla"] = "auto",
        debug: bool = False,
    ) -> None:
        algorithm, attack = Algorithm() if algorithm is None else algorithm, Attack(0) if attack is None else attack
        _setup.check_arguments(clients, algorithm, optimizer, attack)
        algorithm = algorithm._replace(server=as_transformation(algorithm.server))
        algorithm = with_parts(algorithm, keep_optimizer=True) if keep_optimizer else algorithm
        self._algorithm, self._seed, self._debug = algorithm, seed, debug
        self._threads = 1 if debug else cores() if threads == "auto" else threads
        self._federation = federation = Federation(clients, model, algorithm, attack, class_weights, seed)
        self._batching = batching = _setup.batching(federation, algorithm, batch_size, epochs, steps)
        schedule = optimizer if callable(optimizer) else optimizer.update
        scope = scope_of([loss, schedule, *algorithm.local, algorithm.server.update])
        self._objective = objective = _setup.objective(federation, model, loss, kernel, scope)
        network = objective.network
        self._given = None if initial_variables is None else _setup.fitting(initial_variables, network.shapes)

        private = (
            frozenset(layer.path for layer in algorithm.private(network.layers)) if algorithm.private else frozenset()
        )
        keep, augmentation = algorithm.keep_optimizer, clients.data.augmentation
        program = Program(
            objective, augmentation, algorithm.local, optimizer, weight_decay, clip_norm, keep, private, bool(steps)
        )
        if algorithm.check:
            for round in (1, 2):  # a warm-up's rate is 0 in round 1, where all optimisers look alike
                algorithm.check(program.full_optimizer(round), network.shapes["params"])
        self._select = Selecting(algorithm.select, federation.sizes, seed)
        cohort = self._select.trial.cohort
        _setup.check_attack(attack, federation.attackers, len(cohort))
        shapes = len(cohort), lane_bytes(network, batching), network.convolutional
        grouping = Grouping(len(clients.owner), len(federation.sizes), 1 if debug else width, *shapes)
        summed = not needs_stack(algorithm, attack)
        self._trainer = Trainer(program, federation, batching, grouping, summed, self._threads, seed)
        self._server = Server(algorithm, attack, program, federation, batching, seed)
        self._evaluator = Evaluator(objective, federation, metrics or {}, self._threads, positive_class)
        self._traffic = Traffic.of(self._trainer.shapes, reports_loss="last_loss" in self._select.asks)
        self._personalised = bool(private) or algorithm.local.personal is not None
        self._warm = debug
        self._probed: set[int | None] = set()
        self._require_memory(rounds=1)
        self._check_optimizers()
        if not summed:
            self._server.rehearse(cohort, self._trainer.shapes.report)

    @property
    def attackers(self) -> np.ndarray:
        """(K,) marks the clients that attack."""
        return self._federation.attackers.copy()

    def init(self) -> State:
        """The state before round 1."""
        return self._state_from(self._initial)

    def round(self, state: State) -> tuple[State, RoundInfo]:
        """Select, train locally, aggregate, and step. Ctrl-C ends it at once, and leaves `state` usable."""
        if not self._warm:
            self._warm_up(state)
        with Stopwatch() as stopwatch, self._mode():
            probe = Probe(self._trainer, state, self._fresh, self._probed)
            selection = self._select(state.round + 1, state.last_loss, probe)
            cohort = selection.cohort
            trained = self._trainer.train(state, self._fresh, cohort, self._server.weights(cohort))
            served = self._server.serve(state, cohort, trained)

            last_loss, selected = state.last_loss.copy(), state.selected.copy()
            last_loss[cohort] = trained.losses
            selected[cohort] += 1
            total, memories = jax.tree.map(np.add, state.total, trained.tally), state.memories | trained.memories
            state = State(
                state.round + 1,
                served.variables,
                served.optimizer,
                served.aggregator,
                total,
                memories,
                last_loss,
                selected,
            )
        sizes = self._federation.sizes[cohort] * trained.finite
        train_loss = np.where(trained.finite, trained.losses, 0) @ sizes / sizes.sum() if sizes.any() else np.nan
        mb = 0.0 if self._algorithm.pooled else self._traffic.megabytes(selection)
        diverged = served.fault is not None
        return state, RoundInfo(cohort, float(train_loss), stopwatch.seconds, mb, served.logs, diverged, served.fault)

    def evaluate(self, state: State) -> dict[str, float]:
        """The scores of a row of the history: on the test set, and with `val_` on the validation rows."""
        with self._mode():
            if self._personalised:
                return self._evaluator.of_personal(self._models(state))
            return self._evaluator.of_global(state.variables)

    def evaluate_clients(self, state: State) -> pd.DataFrame:
        """A row per client with its own `accuracy`, `nmae` or `mae`, which is NaN where no rows stand for it."""
        with self._mode():
            if self._personalised:
                return self._evaluator.clients_of_personal(self._models(state))
            return self._evaluator.clients_of_global(state.variables)

    def client_variables(self, state: State, client: int) -> Variables:
        """The model on which a client is scored: its own under a personalised method, else the global one."""
        memory = state.memories.get(client, self._fresh)
        variables, personal = _variables.overlay(state.variables, memory.private), self._algorithm.local.personal
        return personal(variables, memory.rule) if personal else variables

    def batches(self, round: int, client: int) -> list[np.ndarray]:
        """The training rows of each local step that `client` takes in `round`, for checking another implementation."""
        ids, federation = np.array([client]), self._federation
        plan = self._batching.plan(self._seed, round, ids, federation.sizes[ids], federation.sizes[client])[0]
        return [federation.rows[federation.starts[client] + batch[batch >= 0]] for batch in plan]

    @cached_eagerly
    def _initial(self) -> Variables:
        variables = self._given or self._objective.network.init(random_key(self._seed, "weights"))
        return jax.tree.map(jnp.asarray, variables)

    @cached_eagerly
    def _fresh(self) -> Memory:
        return jax.tree.map(to_host, self._trainer.fresh_memory(self._initial))

    @property
    def _fewest_steps(self) -> int:
        return int(self._batching.steps_of(self._federation.sizes).min())

    def _state_from(self, variables: Variables) -> State:
        count = len(self._federation.sizes)
        server, aggregator = self._server.init(variables)
        total = jax.tree.map(np.asarray, jax.device_put(self._algorithm.local.init_total(variables)))
        return State(
            0, variables, server, aggregator, total, {}, np.full(count, np.inf, np.float32), np.zeros(count, int)
        )

    def _warm_up(self, state: State) -> None:
        """Do once what would otherwise count towards the first round's seconds."""
        jax.block_until_ready((self._fresh, self._federation.store))
        update = jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), self._server.shared(state.variables))
        self._server.step(state.variables, update, state.server, 1)
        self._warm = True

    def _check_optimizers(self) -> None:
        program = self._trainer.program
        _moving.check_client(program, self._fewest_steps, carried=program.keep_optimizer)
        if params := self._server.shared(program.objective.network.shapes).get("params"):
            _moving.check_server(self._algorithm.server, params)

    def _mode(self) -> contextlib.AbstractContextManager[None]:
        return jax.disable_jit() if self._debug else contextlib.nullcontext()

    def _models(self, state: State) -> ModelOf:
        untrained = self.client_variables(state, -1)
        return lambda client: self.client_variables(state, client) if client in state.memories else untrained

    def _require_memory(self, rounds: int) -> None:
        require_memory(self._trainer, self._select.trial.cohort, rounds)
