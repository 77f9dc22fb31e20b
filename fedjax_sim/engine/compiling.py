"""How code is compiled, and which runs may share it."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from fedjax_sim._calling import unbound

SMALL_VALUES = 1 << 19  # input values in all; below this, compilation is most of a run

# XLA's older code generator compiles in about half the time, and its code is somewhat slower on large arrays.
_QUICK = {"xla_cpu_use_fusion_emitters": False}
# Where the cores are busy with other calls, handing half of a loop to another thread only adds a wait.
_SERIAL = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# XLA keeps to 256-bit vectors unless it is told otherwise. A processor without wider ones is not affected.
_WIDE = {"xla_cpu_prefer_vector_width": 512}


def jit(function: Any, quick: bool, alone: bool = False) -> Any:
    """`alone` says that no other call runs at the same time."""
    wanted: dict[str, Any] = {**_WIDE, **({} if alone else _SERIAL), **(_QUICK if quick else {})}
    return jax.jit(function, compiler_options={name: value for name, value in wanted.items() if _accepted(name, value)})


@functools.cache
def _accepted(name: str, value: Any) -> bool:
    """Whether this release of XLA still has the option."""
    try:
        jax.jit(lambda x: x).lower(np.float32(0)).compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


_vouched: contextvars.ContextVar[bool | None] = contextvars.ContextVar("vouched", default=None)


@contextlib.contextmanager
def users_code(*, may_change: bool) -> Iterator[None]:
    """Say whether the user's functions and modules may change. A config's files cannot, as their checksums show."""
    token = _vouched.set(not may_change)
    try:
        yield
    finally:
        _vouched.reset(token)


def scope_of(parts: Any) -> object | None:
    """None if code compiled from a tree of functions may serve later runs, and otherwise a key that nothing else has.

    A function in a notebook can read a global that has changed since it was traced.
    """
    if (vouched := _vouched.get()) is None:
        functions = jax.tree.leaves(parts, is_leaf=callable)
        homes = {str(getattr(unbound(function), "__module__", "")).split(".")[0] for function in functions}
        vouched = homes <= {"fedjax_sim", "optax"}
    return None if vouched else object()
