"""Which implementation runs: the compiled C++ kernels, or XLA alone."""

import functools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax

from fedjax_sim._errors import InputError, unknown
from fedjax_sim.kernels import library

_CHOICES = ("auto", "native", "xla")
_VARIABLE = "FEDJAX_SIM_KERNEL"
_chosen: ContextVar[str] = ContextVar("kernel", default="auto")


@contextmanager
def using(kernel: str) -> Iterator[None]:
    """Force "native" or "xla" on what this thread traces inside the block. "auto" defers to FEDJAX_SIM_KERNEL."""
    if kernel not in _CHOICES:
        raise unknown("kernel", kernel, _CHOICES)
    token = _chosen.set(kernel)
    try:
        yield
    finally:
        _chosen.reset(token)


def chosen() -> str:
    return _chosen.get()


def active() -> str:
    """The path in use, such as "native (avx2)" or "xla"."""
    return name_of(resolve().build)


def name_of(build: str | None) -> str:
    return f"native ({build})" if build else "xla"


def describe() -> str:
    """`active()`, with the reason if the native kernels are not in use."""
    build, reason = resolve()
    return active() if build else f"xla ({reason})"


def resolve() -> library.BuildChoice:
    """The build of the native kernels to call, or why there is none."""
    choice, source = _chosen.get(), "the kernel setting"
    if choice == "auto":
        choice, source = os.environ.get(_VARIABLE, "").strip().lower() or "auto", _VARIABLE
    if choice not in _CHOICES:
        raise unknown(f"{_VARIABLE} value", choice, _CHOICES)
    if choice == "xla":
        return library.BuildChoice(None, f"{source} asks for it")
    device = jax.default_backend()
    outcome = library.best() if device == "cpu" else library.BuildChoice(None, f"JAX is running on a {device.upper()}")
    if choice == "native" and not outcome.build:
        raise InputError(f"{source} asks for the native kernels, but {outcome.reason}")
    return outcome


def warn_of_slow_path(reason: str) -> None:
    if next(_first_time(), False):
        logging.getLogger("fedjax_sim").warning(
            "Convolutions run on the XLA path, several times slower than the native kernels: %s.", reason
        )


@functools.cache
def _first_time() -> Iterator[bool]:
    return iter([True])
