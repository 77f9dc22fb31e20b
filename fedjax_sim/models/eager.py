"""Keeping values that are made on first use out of the caller's `jax.jit`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

T = TypeVar("T")


def cached_eagerly(method: Callable[[Any], T]) -> functools.cached_property[T]:
    """`functools.cached_property` for a value that holds JAX arrays.

    If it is first read inside a traced function, it is still made of real arrays, which outlive the trace.
    """

    @functools.wraps(method)
    def outside_any_trace(self: Any) -> T:
        with jax.core.eval_context():
            return method(self)

    return functools.cached_property(outside_any_trace)
