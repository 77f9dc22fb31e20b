"""A model's outputs and losses on any rows, a chunk at a time and on all cores."""

import functools
import math
from typing import Any

import jax
import numpy as np

from fedjax_sim.algorithms.local_rule import Variables
from fedjax_sim.engine.compiling import jit
from fedjax_sim.engine.executor.threads import in_order
from fedjax_sim.engine.task.objective import Objective
from fedjax_sim.kernels import narrow

_CALL_FLOATS = 1 << 22  # of activations: enough to hide the cost of a call
_BATCH_FLOATS, _BATCH_INPUTS = 1 << 21, 1 << 17  # few enough to stay in the L3 and the L2 cache


def infer(
    objective: Objective,
    variables: Variables,
    x: jax.Array,
    y: np.ndarray,
    rows: np.ndarray,
    threads: int,
    most: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The outputs and losses of `x[rows]`, whose targets are `y[rows]`, in chunks of at most `most` rows."""
    shape = _chunk_shape(x.shape, objective.network.activations, most)
    size, forward = math.prod(shape), _compiled(objective)

    def run(first: int) -> tuple[np.ndarray, np.ndarray]:
        real = rows[first : first + size]
        padded = np.zeros(shape, np.int32)
        padded.flat[: len(real)] = real
        outputs, losses = forward(variables, x, padded, y[padded])
        return np.asarray(outputs)[: len(real)], np.asarray(losses)[: len(real)]

    firsts = range(0, len(rows), size)
    outputs, losses = zip(*in_order(run, firsts, threads, len(firsts)), strict=True)
    return np.concatenate(outputs), np.concatenate(losses)


def _chunk_shape(inputs: tuple[int, ...], activations: int, most: int | None) -> tuple[int, int]:
    """The batches in a call, and the rows in a batch. Large data take an even number of calls, for two cores."""
    rows, width = inputs[0], math.prod(inputs[1:])
    batch = max(min(_BATCH_FLOATS // activations, _BATCH_INPUTS // width), 32)
    if most or rows <= batch:
        return 1, min(batch, rows, most or rows)
    size = math.ceil(rows / (2 * math.ceil(rows / (2 * max(_CALL_FLOATS // activations, batch)))))
    batches = math.ceil(size / batch)
    return batches, math.ceil(size / batches)


@functools.lru_cache(maxsize=16)
def _compiled(objective: Objective) -> Any:
    def evaluate(variables: Variables, x: jax.Array, rows: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        turn = narrow.turning(variables) if objective.build else lambda same: same
        turned = turn(variables)

        def of_batch(batch: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            outputs = objective.forward(turn(turned), objective.take(x, batch[0])).outputs
            return outputs, objective.losses(outputs, batch[1])

        if len(rows) == 1:
            return of_batch((rows[0], y[0]))
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), jax.lax.map(of_batch, (rows, y)))

    return jit(evaluate, quick=objective.small_data)
