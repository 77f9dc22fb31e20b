"""Finding, registering and checking the compiled kernels. `setup.py` builds one library for each instruction set."""

import ctypes
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import NamedTuple

import jax
import numpy as np

from fedjax_sim.kernels import native
from fedjax_sim.kernels._convolution import Convolution

LANES = {"avx512": 16, "avx2": 8, "portable": 4}
_loading = threading.Lock()


class BuildChoice(NamedTuple):
    """The build of the C++ kernels to call, or None and the reason why there is none."""

    build: str | None
    reason: str = ""


def best() -> BuildChoice:
    """The widest build that this processor runs and that passes its check."""
    with _loading:
        return _best()


@functools.cache
def _best() -> BuildChoice:
    if not find_spec(f"{__package__}._lib_portable"):
        return BuildChoice(None, "the C++ kernels were not built; install g++ or clang++, then reinstall fedjax-sim")
    reason = ""
    # The caller may be tracing. A new thread is not, so the check runs there and then.
    with ThreadPoolExecutor(1) as thread:
        for build in LANES:
            try:
                if runs_here(build):
                    register(build, _open(build))
                    thread.submit(_check, build).result()
                    return BuildChoice(build)
            except Exception as error:  # whatever is wrong with a library, XLA can still do the work
                reason = f"the C++ kernels did not load ({error}); reinstall fedjax-sim"
    return BuildChoice(None, reason)


def runs_here(build: str) -> bool:
    return LANES[build] <= _open("portable").widest_lanes()


def helper(build: str) -> tuple[Callable[[], None], Callable[[], None]]:
    """A function that lends its thread to other threads' kernels, and the function that makes it return."""
    stop = ctypes.c_int32(0)
    return lambda: _open(build).help_until(ctypes.byref(stop)), lambda: setattr(stop, "value", 1)


def register(build: str, library: ctypes.CDLL) -> None:
    jax.devices("cpu")  # start the backend first: a library refused during its start-up would take it down
    for kernel in native.KERNELS:
        jax.ffi.register_ffi_target(native.target(kernel, build), jax.ffi.pycapsule(library[kernel]), platform="cpu")


@functools.cache
def _open(build: str) -> ctypes.CDLL:
    spec = find_spec(f"{__package__}._lib_{build}")
    if spec is None:
        raise FileNotFoundError(f"the {build} build is missing")
    return ctypes.CDLL(spec.origin)


def _check(build: str) -> None:
    """One fused layer on small integers, where it must equal NumPy exactly."""
    x = (np.arange(4 * 4 * 16) % 7 - 3).astype(np.float32).reshape(1, 4, 4, 16)
    w = (np.arange(3 * 3 * 16 * 20) % 11 - 5).astype(np.float32).reshape(3, 3, 16, 20)
    layer = Convolution(build, (1, 1), ((0, 0), (0, 0)), relu=True, pool=True)
    (found,), _ = jax.jit(layer.forward)(x, w, np.ones(20, np.float32))
    window = [np.tensordot(x[0, i : i + 3, j : j + 3], w, 3) + 1 for i in range(2) for j in range(2)]
    if not np.array_equal(np.asarray(found).ravel(), np.max(window, axis=0).clip(0)):
        raise ArithmeticError(f"the {build} build gives wrong values")
