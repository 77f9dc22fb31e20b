"""The compiled call that trains one group of clients."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax

from fedjax_sim._errors import InputError
from fedjax_sim.algorithms._leaves import is_key
from fedjax_sim.algorithms._local_rule import Fit, LocalRule, Tree, Variables
from fedjax_sim.algorithms._optimizers import as_transformation
from fedjax_sim.data._dataset import Augmentation
from fedjax_sim.engine import _variables
from fedjax_sim.engine._client import Lane, Round, TracedClient
from fedjax_sim.engine._compiling import jit
from fedjax_sim.engine._objective import Objective
from fedjax_sim.engine._store import Store

Optimizer: TypeAlias = optax.GradientTransformation | Callable[[Any], optax.GradientTransformation]


class Memory(NamedTuple):
    """All that stays on a client between rounds."""

    rule: Tree
    private: Variables
    optimizers: tuple[optax.OptState, ...]


class Sent(NamedTuple):
    """What comes back from a group, a row per lane. `tally` is summed over the lanes, and `update` too if asked."""

    update: Variables
    memory: Memory
    report: Tree
    tally: Tree
    loss: jax.Array
    finite: jax.Array


@dataclass(frozen=True)
class Program:
    """Everything static about local training. Runs with equal programs share their compiled code."""

    objective: Objective
    augmentation: Augmentation
    rule: LocalRule
    optimizer: Optimizer
    weight_decay: float
    clip_norm: float | None
    keep_optimizer: bool
    private_layers: frozenset[tuple[str, ...]]
    fixed_steps: bool  # the run's local work is a number of steps, which need not cover a client's rows

    def bare_optimizer(self, round: int | jax.Array) -> optax.GradientTransformation:
        return as_transformation(self.optimizer(round) if callable(self.optimizer) else self.optimizer)

    def full_optimizer(self, round: int | jax.Array) -> optax.GradientTransformation:
        return optax.chain(*self.before_optimizer(), self.bare_optimizer(round))

    def before_optimizer(self) -> list[optax.GradientTransformation]:
        """What is done to each gradient first. None of it has any state."""
        clip = [optax.clip_by_global_norm(self.clip_norm)] if self.clip_norm else []
        decay = [optax.add_decayed_weights(self.weight_decay)] if self.weight_decay else []
        return clip + decay


@functools.lru_cache(maxsize=32)
def compiled(program: Program, room: int, stack: int, summed: bool, alone: bool) -> Any:
    """`(variables, total, store, round, lanes, memories, weights) -> Sent`; the last three have a row per lane.

    The lanes train `stack` at a time.
    """

    def train_group(variables: Variables, total: Tree, store: Store, round: Round, *by_lane: Any) -> Sent:
        client = functools.partial(_train_client, program, room, variables, total, store, round)
        train = jax.jit(functools.partial(_train_stack, client, summed))
        if len(by_lane[-1]) == stack:
            return join(*_train_stack(client, summed, *by_lane))

        def add_next(sums: Sent, one: Any) -> tuple[Sent, Sent]:
            own, rows = train(*one)
            return jax.tree.map(jnp.add, sums, own), rows

        stacks = jax.tree.map(lambda leaf: leaf.reshape(len(leaf) // stack, stack, *leaf.shape[1:]), by_lane)
        zeros = optax.tree.zeros_like(train.eval_shape(*jax.tree.map(lambda leaf: leaf[0], stacks))[0])
        sums, rows = jax.lax.scan(add_next, zeros, stacks)
        return join(sums, jax.tree.map(lambda leaf: leaf.reshape(len(leaf) * stack, *leaf.shape[2:]), rows))

    return jit(train_group, program.objective.small_data, alone)


def split(sent: Sent, summed: bool) -> tuple[Any, Any]:
    """The fields that are summed over clients, and those with a row for each."""
    names = ("update", "tally") if summed else ("tally",)
    sums = Sent(*(field if name in names else None for name, field in zip(Sent._fields, sent, strict=True)))  # type: ignore[arg-type]
    return sums, sent._replace(**dict.fromkeys(names))  # type: ignore[arg-type]


def join(sums: Any, rows: Any) -> Sent:
    return Sent(*(by_row if summed is None else summed for summed, by_row in zip(sums, rows, strict=True)))


def _train_stack(
    train: Callable[[Lane, Memory], Sent], summed: bool, lanes: Lane, memories: Memory, weights: jax.Array
) -> tuple[Sent, Sent]:
    if len(weights) == 1:  # vmap costs even at width 1
        sent = jax.tree.map(lambda leaf: leaf[None], train(*jax.tree.map(lambda leaf: leaf[0], (lanes, memories))))
    else:
        sent = jax.vmap(train)(lanes, memories)

    def total_of(leaf: jax.Array, scale: jax.Array) -> jax.Array:
        by_lane = (-1, *[1] * (leaf.ndim - 1))
        terms = jnp.where(lanes.size.reshape(by_lane) > 0, scale.reshape(by_lane) * leaf, 0)
        # XLA hands a reduction to its thread pool, which takes longer than adding a few rows.
        return functools.reduce(jnp.add, terms) if len(terms) <= 8 else terms.sum(axis=0)

    sums, rows = split(sent, summed)
    update = jax.tree.map(lambda leaf: total_of(leaf, weights), sums.update)
    tally = jax.tree.map(lambda leaf: total_of(leaf, jnp.ones(1, leaf.dtype)), sums.tally)
    return sums._replace(update=update, tally=tally), rows


def _train_client(
    program: Program,
    room: int,
    variables: Variables,
    total: Tree,
    store: Store,
    round: Round,
    lane: Lane,
    memory: Memory,
) -> Sent:
    client = TracedClient(program, memory.optimizers, store, round, lane, room)
    outcome = program.rule.run(client, _variables.overlay(variables, memory.private), memory.rule, total)
    if not (isinstance(outcome, tuple) and len(outcome) == 4 and isinstance(outcome[0], Fit)):
        raise InputError("a local rule must return (fit, memory, report, tally), with the fit from client.train")
    fit, remembered, report, tally = outcome
    after, before = (_variables.shared(v, program.private_layers) for v in (fit.variables, variables))
    return Sent(
        update=jax.tree.map(lambda v, w: v.astype(jnp.float32) - w.astype(jnp.float32), after, before),
        memory=Memory(
            _like(memory.rule, remembered, "memory", "init"),
            _variables.private(fit.variables, program.private_layers),
            tuple(client.optimizer_states) if program.keep_optimizer else (),
        ),
        report=jax.tree.map(jnp.asarray, report),
        tally=_like(total, tally, "tally", "init_total"),
        loss=fit.loss,
        finite=all_finite((fit.variables, fit.loss, remembered)),
    )


def all_finite(tree: Tree) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree) if not is_key(leaf)]).all()


def _like(wanted: Tree, found: Tree, what: str, maker: str) -> Tree:
    shapes, returned = jax.tree.map(jnp.shape, wanted), jax.tree.map(jnp.shape, found)
    if shapes != returned:
        raise InputError(f"a local rule's {what} must be shaped as its {maker} made it, {shapes}, but is {returned}")
    return jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), wanted, found)
