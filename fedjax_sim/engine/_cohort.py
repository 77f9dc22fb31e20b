"""Training a cohort: cut it into groups, run them on all cores, and put the results together in a fixed order."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_sim import _random
from fedjax_sim.algorithms import _leaves
from fedjax_sim.algorithms._local_rule import Tree, Variables
from fedjax_sim.engine import _variables
from fedjax_sim.engine._batches import Batching
from fedjax_sim.engine._client import Lane, NeedsEpoch, Round
from fedjax_sim.engine._federation import Federation
from fedjax_sim.engine._groups import Group, Grouping
from fedjax_sim.engine._program import Memory, Program, Sent, compiled, split
from fedjax_sim.engine._state import State
from fedjax_sim.engine._stopwatch import untimed
from fedjax_sim.engine._threads import in_order

_log = logging.getLogger("fedjax_sim")

_WAITING_BYTES = 64 << 20  # of finished groups, while an earlier and longer one is still training
_BRIEF_SECONDS = 0.2  # of training, which Ctrl-C can wait for; handing it to a thread would cost a tiny round a tenth


class Trained(NamedTuple):
    """A cohort's results, a row per client; `updates` is their weighted sum if the trainer sums."""

    updates: Variables
    memories: dict[int, Memory]
    reports: Tree
    tally: Tree
    losses: np.ndarray
    finite: np.ndarray


@dataclass
class Trainer:
    program: Program
    federation: Federation
    batching: Batching
    grouping: Grouping
    summed: bool  # the plain mean needs no stack of updates, so memory follows the width and not the cohort
    threads: int
    seed: int
    _warm: set[tuple[Any, int]] = field(default_factory=set)
    _seconds_per_step: float = math.inf  # last round's. It decides only which thread trains, and so no result

    def __post_init__(self) -> None:
        try:
            jax.eval_shape(lambda round: self.program.bare_optimizer(round) and None, 1)
            self._traceable = True
        except TypeError:  # such as a Python `if` on the round: each optimiser that it returns is compiled apart
            self._traceable = False
            _log.warning("the optimiser cannot be traced in the round, so each change compiles; try jnp.where for `if`")
        # Tracing once finds what is wrong with a rule or a loss before any work, and tells the sizes of its results.
        self._train_calls = 0
        self._epoch: Batching | None = None
        try:
            self.shapes = self._trace()
        except NeedsEpoch:
            self._epoch = Batching(self.batching.size, 1, None)
            self.shapes = self._trace()
        if self.program.keep_optimizer:
            self._train_calls = len(self.shapes.memory.optimizers)

    def fresh_memory(self, variables: Variables) -> Memory:
        """What a client holds before it first trains."""
        optimizers = tuple(self.program.full_optimizer(1).init(variables["params"]) for _ in range(self._train_calls))
        remembered = jax.tree.map(jnp.asarray, self.program.rule.init(variables))
        return Memory(remembered, _variables.private(variables, self.program.private_layers), optimizers)

    def train(self, state: State, fresh: Memory, cohort: np.ndarray, weights: np.ndarray) -> Trained:
        results = _Results(cohort, self.summed)
        for members, sent in self.by_group(state, fresh, cohort, weights):
            results.add(members, sent)
        rows = results.rows
        updates = results.sums.update if self.summed else rows.update
        return Trained(updates, results.memories, rows.report, results.sums.tally, rows.loss, rows.finite)

    def by_group(
        self, state: State, fresh: Memory, cohort: np.ndarray, weights: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Sent]]:
        """Each group's positions in the cohort and its results, in a fixed order. Only a few are held at a time."""
        round, program = self._round(state.round + 1), self._program(state.round + 1)
        sizes, eager = self.federation.sizes[cohort], jax.config.values["jax_disable_jit"]
        groups = self.grouping.groups(sizes)
        remembers = bool(jax.tree.leaves(fresh))

        def call(group: Group) -> Sent:
            ids, idle = cohort[group.members], group.width - len(group.members)
            memories = fresh
            if remembers:
                held = [state.memories.get(client, fresh) for client in ids.tolist()] + [fresh] * idle
                memories = jax.tree.map(_leaves.stack, *held)
            shares = np.zeros(group.width, np.float32)
            shares[: len(ids)] = weights[group.members]
            lanes = self._lanes(state.round + 1, ids, group)
            run = compiled(program, group.room, group.stack, self.summed, len(groups) == 1)
            sent = run(state.variables, state.total, self.federation.store, round, lanes, memories, shares)
            return jax.tree.map(_leaves.to_host, sent)

        for group in groups:
            shape = compiled(program, group.room, group.stack, self.summed, len(groups) == 1), group.width
            if shape not in self._warm and not eager:
                with untimed():  # compiles, with every lane idle
                    list(in_order(call, [group._replace(members=group.members[:0])], self.threads, 1, long=True))
                self._warm = self._warm | {shape} if self._traceable else {shape}

        ahead = max(2 * self.threads, _WAITING_BYTES // (4 * _variables.count(self.shapes) * groups[-1].width))
        ahead = 1 if self.threads == 1 else ahead
        helped = program.objective.build if groups[0].width == 1 else None  # stacked clients' kernels are too small
        steps, started = self.batching.most_steps(sizes.max()), time.perf_counter()
        long = steps * self._seconds_per_step > _BRIEF_SECONDS and not eager
        with contextlib.closing(in_order(call, groups, self.threads, ahead, helped, long=long)) as trained:
            yield from zip((group.members for group in groups), trained, strict=True)
        self._seconds_per_step = (time.perf_counter() - started) / steps

    def _program(self, round: int) -> Program:
        if self._traceable:
            return self.program
        return dataclasses.replace(self.program, optimizer=self.program.bare_optimizer(round))

    def _round(self, number: int) -> Round:
        key = _random.key_words(self.seed, "training", number)
        return Round(np.int32(number), key, np.int32(len(self.federation.sizes)))

    def _lanes(self, round: int, ids: np.ndarray, group: Group) -> Lane:
        def padded(values: np.ndarray, dtype: type, fill: int = 0) -> Any:
            lanes: np.ndarray = np.full((group.width, *values.shape[1:]), fill, dtype)
            lanes[: len(values)] = values
            return lanes

        def planned(batching: Batching) -> Any:
            return padded(batching.plan(self.seed, round, ids, sizes, group.room), np.int32, -1)

        sizes = self.federation.sizes[ids]
        return Lane(
            id=padded(ids, np.int32),
            start=padded(self.federation.starts[ids], np.int32),
            size=padded(sizes, np.int32),
            steps=padded(self.batching.steps_of(sizes), np.int32),
            share=padded(self.federation.shares[ids], np.float32, 1),
            weight=padded(self.federation.weights[ids], np.float32),
            batches=planned(self.batching),
            epoch=self._epoch and planned(self._epoch),
        )

    def _trace(self) -> Sent:
        """The shapes of one client's results."""
        room, variables = self.grouping.usual_room, self.program.objective.network.shapes
        memory = jax.eval_shape(lambda w: jax.tree.map(lambda leaf: leaf[None], self.fresh_memory(w)), variables)
        total = jax.eval_shape(self.program.rule.init_total, variables)
        run: Callable[..., Sent] = compiled(
            self._program(1), room, 1, self.summed, len(self.federation.sizes) == 1
        ).eval_shape
        whole, real = jax.ShapeDtypeStruct((1,), np.int32), jax.ShapeDtypeStruct((1,), np.float32)
        batches, epoch = (
            work and jax.ShapeDtypeStruct((1, work.most_steps(room), work.size), np.int32)
            for work in (self.batching, self._epoch)
        )
        lanes = Lane(whole, whole, whole, whole, real, real, batches, epoch)
        return run(variables, total, self.federation.store_shapes, self._round(1), lanes, memory, real)


class _Results:
    """Groups' results as they come in: some parts summed, the rest put in the cohort's order."""

    def __init__(self, cohort: np.ndarray, summed: bool) -> None:
        self._cohort, self._summed = cohort, summed
        self.sums: Any = None
        self.rows: Any = None
        self.memories: dict[int, Memory] = {}

    def add(self, members: np.ndarray, sent: Any) -> None:
        sums, rows = split(sent._replace(memory=None), self._summed)
        if self.rows is None:
            self.sums = jax.tree.map(np.zeros_like, sums)
            self.rows = jax.tree.map(lambda leaf: np.empty((len(self._cohort), *leaf.shape[1:]), leaf.dtype), rows)
        with np.errstate(over="ignore", invalid="ignore"):  # divergence is reported by the round
            for whole, part in zip(jax.tree.leaves(self.sums), jax.tree.leaves(sums), strict=True):
                whole += part
        for whole, part in zip(jax.tree.leaves(self.rows), jax.tree.leaves(rows), strict=True):
            whole[members] = part[: len(members)]
        leaves, structure = jax.tree.flatten(sent.memory)
        for lane, client in enumerate(self._cohort[members].tolist() if leaves else ()):
            self.memories[client] = jax.tree.unflatten(structure, (_leaves.row(leaf, lane) for leaf in leaves))
