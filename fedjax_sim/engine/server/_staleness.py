"""Updates whose jobs started from another model than the one that they are aggregated for.

Such an update is added as it is, but for its batch statistics and, with `mix`, its parameters too. Those are taken from
the present model, so that the step moves towards the client's own values.
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from fedjax_sim.algorithms import Jobs
from fedjax_sim.algorithms.local_rule import Variables


def adjusted_sum(summed: Variables, weights: np.ndarray, model: Variables, jobs: Jobs, mix: bool) -> Variables:
    """`summed` is the jobs' updates times `weights`. It is changed in place."""
    for members, shift in _shifts(model, jobs, mix):
        _add(summed, jax.tree.map(weights[members].sum().__mul__, shift), ...)
    return summed


def adjusted_stack(updates: Variables, scale: np.ndarray | None, model: Variables, jobs: Jobs, mix: bool) -> Variables:
    """`updates` has a row for each job, and `scale` a factor."""
    if shifts := list(_shifts(model, jobs, mix)):
        updates = jax.tree.map(np.array, updates)
        for members, shift in shifts:
            _add(updates, shift, members)
    if scale is None:
        return updates
    return jax.tree.map(lambda rows: np.asarray(rows) * scale.reshape(-1, *[1] * (rows.ndim - 1)), updates)


def _shifts(model: Variables, jobs: Jobs, mix: bool) -> Iterator[tuple[list[int], Variables]]:
    """For each other start, the positions of its jobs, and that start less `model`."""
    collections = [name for name in model if mix or name != "params"]
    by_start: dict[int, list[int]] = {}
    for at, start in enumerate(jobs.model if collections else ()):
        if start is not model:
            by_start.setdefault(id(start), []).append(at)
    for members in by_start.values():
        start = jobs.model[members[0]]
        yield members, {name: jax.tree.map(_difference, start[name], model[name]) for name in collections}


def _difference(old: Any, new: Any) -> np.ndarray:
    return np.asarray(old, np.float32) - np.asarray(new, np.float32)


def _add(updates: Variables, shift: Variables, rows: Any) -> None:
    for name in shift:
        for leaf, term in zip(jax.tree.leaves(updates[name]), jax.tree.leaves(shift[name]), strict=True):
            leaf[rows] += term
