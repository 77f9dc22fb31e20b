"""Timing a round without its compilations, whichever part sets one off."""

import contextlib
import contextvars
import time
from collections.abc import Iterator
from typing import Any

import jax

_left_out: contextvars.ContextVar[list[tuple[float, float]] | None] = contextvars.ContextVar("left_out", default=None)


class Stopwatch:
    """A context whose `seconds` leave out what this thread compiles within it, and anything `untimed`."""

    def __enter__(self) -> "Stopwatch":
        self._spans: list[tuple[float, float]] = []
        self._token, self._started = _left_out.set(self._spans), time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        _left_out.reset(self._token)
        self.seconds, reached = 0.0, self._started
        for start, end in sorted(self._spans):  # they nest
            self.seconds += max(start - reached, 0)
            reached = max(reached, end)
        self.seconds += time.perf_counter() - reached


@contextlib.contextmanager
def untimed() -> Iterator[None]:
    """For a call that is made only to compile."""
    started = time.perf_counter()
    yield
    _leave_out(time.perf_counter() - started)


def _leave_out(seconds: float) -> None:
    if (spans := _left_out.get()) is not None:
        now = time.perf_counter()
        spans.append((now - seconds, now))


def _on_event(event: str, duration_secs: float, **_: Any) -> None:
    if event.startswith("/jax/core/compile/"):  # tracing, lowering and XLA's own work
        _leave_out(duration_secs)


jax.monitoring.register_event_duration_secs_listener(_on_event)
