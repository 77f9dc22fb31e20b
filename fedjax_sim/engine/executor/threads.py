"""Running compiled calls on all cores. Python threads that each call XLA scale better than XLA's own."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from fedjax_sim.kernels.library import helper

A = TypeVar("A")
B = TypeVar("B")

_WAKE_SECONDS = 0.2  # an interrupt that is no signal to this very thread is noticed only when it wakes


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    work: Callable[[A], B], jobs: Sequence[A], threads: int, ahead: int, build: str | None = None, *, long: bool = False
) -> Generator[B, None, None]:
    """`map(work, jobs)` on `threads` threads, holding at most `ahead` results that have not been taken.

    A thread that finds no job left helps with the others' calls to that `build` of the native kernels.
    Ctrl-C cannot stop a compiled call, so jobs that may be `long` never run on the caller's thread.
    """
    if not long and (threads == 1 or (len(jobs) == 1 and not build)):
        yield from map(work, jobs)
        return
    pending: collections.deque[Future[B]] = collections.deque()
    stop = None
    try:
        for job in jobs:
            if len(pending) >= ahead:
                yield _next(pending)
            pending.append(_pool(threads).submit(work, job))
        if build:
            lend, stop = helper(build)
            for _ in range(threads - 1):
                _pool(threads).submit(lend)
        while pending:
            yield _next(pending)
    finally:
        if stop:
            stop()
        for future in pending:
            future.cancel()
        if any(future.running() for future in pending):
            _pool.cache_clear()  # those calls run to their end unheeded, and later work gets threads of its own


def _next(pending: collections.deque[Future[B]]) -> B:
    while True:
        with contextlib.suppress(TimeoutError):
            pending[0].exception(_WAKE_SECONDS)
            break
    return pending.popleft().result()


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="fedjax_sim")
