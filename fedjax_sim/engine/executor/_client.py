"""The one training loop, and the rest of what a local rule may ask of its client."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms import optimizers
from fedjax_sim.algorithms.local_rule import Fit, Loss, Penalty, Tree, Variables
from fedjax_sim.engine.executor._augment import augment
from fedjax_sim.engine.executor._batches import require_countable
from fedjax_sim.engine.executor._store import Store
from fedjax_sim.kernels import narrow

if TYPE_CHECKING:
    from fedjax_sim.engine.executor._program import Program

Array = Any  # NumPy on the way in, traced within the call, a bare shape for a dry trace

_OPTIMIZER_STREAM = 2**31  # of the training key; the steps have those below it


class Lane(NamedTuple):
    """One client's place in a call. An idle lane has size 0 and no steps."""

    id: Array
    start: Array
    size: Array
    steps: Array  # of a plain call of `train`
    limit: Array  # on the steps of any call
    share: Array
    weight: Array
    batches: Array  # (most steps, B) positions among the client's rows; −1 pads
    epoch: Array = None  # likewise, one pass over all its rows; planned only after `NeedsEpoch`


class NeedsEpoch(Exception):
    """A rule trains for whole epochs in a run of fixed steps, whose batches may leave rows out."""


class Common(NamedTuple):
    """What all the lanes of a call have in common."""

    round: Array
    key: Array  # raw words
    population: Array


@jax.tree_util.register_static
@dataclass(frozen=True)
class Passes:
    """How a rule goes over a client's rows, as tracing it showed.

    Attributes:
        epochs: for each call of `train`, its own epochs, or None for the run's.
        forward: the passes that only measure.
        known: false if some call's epochs were computed, and so are not known beforehand.
    """

    epochs: tuple[int | None, ...] = ()
    forward: int = 0
    known: bool = True


class TracedClient:
    """The engine's side of `algorithms.Client`."""

    def __init__(
        self, program: "Program", kept: Sequence[optax.OptState], store: Store, common: Common, lane: Lane, room: int
    ) -> None:
        self._program, self._objective, self._kept = program, program.objective, kept
        self._store, self._lane, self._room = store, lane, room
        self.id, self.size, self.steps, self.share, self.weight = (
            lane.id,
            lane.size,
            lane.steps,
            lane.share,
            lane.weight,
        )
        self.round, self.population = common.round, common.population
        self.optimizer = program.full_optimizer(common.round)
        own = jax.random.fold_in(jax.random.wrap_key_data(common.key, impl="threefry2x32"), lane.id)
        self.key, self._training_key = jax.random.split(own)
        self.optimizer_states: list[optax.OptState] = []  # one for each call of `train`, in order
        self.squared_losses: list[tuple[Fit, jax.Array]] = []  # likewise, if the program measures them
        self.passes = Passes()

    def train(
        self,
        start: Variables,
        penalty: Penalty | None = None,
        per_example: Tree = None,
        *,
        loss: Loss | None = None,
        epochs: int | None = None,
    ) -> Fit:
        optimizer, batches = self.optimizer, self._lane.batches
        steps, batch_at = (self.steps, batches.__getitem__) if epochs is None else self._whole_epochs(epochs)
        counted = epochs is None or isinstance(epochs, int | np.integer)
        own_epochs = int(epochs) if epochs and counted else None
        self.passes = Passes((*self.passes.epochs, own_epochs), self.passes.forward, self.passes.known and counted)
        # The sum of the rows' losses and, if it is asked for, of their squares.
        powers = (1, 2) if self._program.measures_squared_loss else (1,)

        def step(i: jax.Array, carry: tuple[Tree, ...]) -> tuple[Tree, ...]:
            variables, state, summed_loss, seen, summed_grad = carry
            planned = batch_at(i)
            mask = planned >= 0
            positions = jnp.where(mask, planned, 0)
            x, y = self._rows(positions)
            dropout_key, augment_key = jax.random.split(jax.random.fold_in(self._training_key, i))
            x = augment(x, augment_key, self._program.augmentation)

            def objective(params: Tree) -> tuple[jax.Array, tuple[Variables, list[jax.Array]]]:
                current = variables | {"params": params}
                output = self._objective.forward(current, x, train=True, key=dropout_key, mask=mask)
                losses = self._losses(output.outputs, y, loss)
                summed = [(losses**power).sum(where=mask) for power in powers]
                value = summed[0] / jnp.maximum(mask.sum(), 1)
                if penalty is not None:
                    rows = jax.tree.map(lambda table: table[positions], per_example)
                    value += penalty(params, output.features, rows, mask)  # type: ignore[arg-type]
                return value, (output.variables, summed)

            def value_at(params: Tree) -> jax.Array:
                return objective(params)[0]

            def gradient_at(params: Tree) -> Tree:
                prepare = optax.chain(optax.identity(), *self._program.before_optimizer())
                return prepare.update(jax.grad(value_at)(params), prepare.init(params), params)[0]

            params = variables["params"]
            (value, (updated, summed)), grad = jax.value_and_grad(objective, has_aux=True)(params)
            change, state = optimizers.client_update(optimizer, grad, state, params, value, value_at, gradient_at)
            updated = updated | {"params": optax.apply_updates(params, change)}
            return (
                updated,
                state,
                optax.tree.add(summed_loss, summed),
                seen + mask.sum(),
                optax.tree.add(summed_grad, grad),
            )

        call = len(self.optimizer_states)
        if call < len(self._kept):
            state = self._kept[call]
        else:
            state = optimizers.initial_state(optimizers.CLIENT, optimizer, start["params"])
        state = optimizers.with_own_keys(
            state, lambda: jax.random.fold_in(self._training_key, _OPTIMIZER_STREAM + call)
        )
        carry = (
            start,
            state,
            [jnp.zeros(()) for _ in powers],
            jnp.zeros((), int),
            optax.tree.zeros_like(start["params"]),
        )
        # The trip count is traced: one compilation serves every size, and under vmap a finished lane stands still.
        loop = narrow.fori_loop if self._objective.build else jax.lax.fori_loop
        variables, state, summed_loss, seen, summed_grad = loop(0, steps, step, carry)
        self.optimizer_states.append(state)
        fit = Fit(variables, summed_loss[0] / seen, steps, optax.tree.scale(1 / steps, summed_grad))
        self.squared_losses += [(fit, summed / seen) for summed in summed_loss[1:]]
        return fit

    def loss(self, variables: Variables) -> jax.Array:
        def add(summed: jax.Array, first: jax.Array, x: jax.Array, y: jax.Array, mask: jax.Array) -> jax.Array:
            return summed + self._losses(self._objective.forward(variables, x).outputs, y).sum(where=mask)

        return self._fold(add, jnp.zeros(())) / self.size

    def features(self, variables: Variables) -> jax.Array:
        width = self._objective.network.feature_width
        if width is None:
            raise InputError("this algorithm uses the input of the model's last dense layer, and the model has none")

        def fill(table: jax.Array, first: jax.Array, x: jax.Array, y: jax.Array, mask: jax.Array) -> jax.Array:
            features = jnp.asarray(self._objective.forward(variables, x).features, table.dtype)
            return jax.lax.dynamic_update_slice_in_dim(table, jnp.where(mask[:, None], features, 0), first, 0)

        return self._fold(fill, jnp.zeros((-(-self._room // self._chunk) * self._chunk, width)))

    def class_counts(self) -> jax.Array:
        if self._objective.regression:
            raise InputError("this algorithm counts each client's classes, and this is a regression")
        positions = jnp.arange(self._room)
        counts = jnp.zeros(self._objective.network.output_shape, int)
        return counts.at[self._rows(positions)[1]].add(positions < self.size)

    def _whole_epochs(self, epochs: int) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
        """The steps in this many passes over the client's rows, and the batch of each step."""
        batches, epoch = self._lane.batches, self._lane.epoch
        if isinstance(epochs, int):
            require_countable(epochs * -(-self._room // batches.shape[1]))
        per_epoch = -(-self.size // batches.shape[1])
        steps = jnp.minimum(epochs * per_epoch, self._lane.limit)
        if not self._program.fixed_steps:
            return steps, lambda i: batches[i % jnp.maximum(self.steps, 1)]
        if epoch is None:
            raise NeedsEpoch
        return steps, lambda i: jnp.where(steps <= self.steps, batches[i], epoch[i % jnp.maximum(per_epoch, 1)])

    @property
    def _chunk(self) -> int:
        return min(max(self._lane.batches.shape[1], 64), self._room)

    def _rows(self, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
        rows = self._store.order.take(self._lane.start + positions, mode="clip")
        return self._objective.take(self._store.x, rows), self._store.y.take(rows, mode="clip")

    def _losses(self, outputs: jax.Array, y: jax.Array, loss: Loss | None = None) -> jax.Array:
        losses = self._objective.losses(outputs, y, loss)
        if self._store.class_weights is not None:
            losses *= self._store.class_weights[y]
        return losses

    def _fold(self, combine: Callable[..., jax.Array], initial: jax.Array) -> jax.Array:
        """Go over the client's rows in order, a chunk at a time."""
        self.passes = replace(self.passes, forward=self.passes.forward + 1)

        def visit(i: jax.Array, carry: jax.Array) -> jax.Array:
            positions = i * self._chunk + jnp.arange(self._chunk)
            mask = positions < self.size
            return combine(carry, positions[0], *self._rows(jnp.where(mask, positions, 0)), mask)

        return jax.lax.fori_loop(0, -(-self.size // self._chunk), visit, initial)
